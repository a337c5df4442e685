/* no_script KUBECONFIG NAMESPACE IMAGE: makes a suspended Job, resumes it by a patch, and waits for its end.
 * It has no Lua source. IMAGE needs the program `true`. */
#include <kflua.h>
#include <stdio.h>
#include <string.h>

static const char JOB[] =
    "{\"apiVersion\": \"batch/v1\", \"kind\": \"Job\", \"metadata\": {\"name\": \"from-c\"},"
    " \"spec\": {\"suspend\": true, \"backoffLimit\": 0, \"template\": {\"spec\": {"
    "   \"restartPolicy\": \"Never\","
    "   \"containers\": [{\"name\": \"main\", \"image\": \"%s\", \"command\": [\"true\"]}]}}}}";

static int run_job(kflua *runtime, const char *namespace, const char *image) {
    char jobs[128], job[160], manifest[1024];
    const char *finished;
    snprintf(jobs, sizeof jobs, "/apis/batch/v1/namespaces/%s/jobs", namespace);
    snprintf(job, sizeof job, "%s/from-c", jobs);
    snprintf(manifest, sizeof manifest, JOB, image);

    int status = kflua_request(runtime, "POST", jobs, manifest, NULL);
    if (status != KFLUA_OK) return status;
    status = kflua_request(runtime, "PATCH", job, "{\"spec\": {\"suspend\": false}}", NULL);
    if (status != KFLUA_OK) return status;
    status =
        kflua_wait(runtime, "job", "from-c", "{\"condition\": \"Complete\", \"timeout\": \"5m\"}", &finished);
    if (status == KFLUA_OK) puts(finished);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 4 || strpbrk(argv[3], "\"\\"))
        return fputs("usage: no_script KUBECONFIG NAMESPACE IMAGE\n", stderr), KFLUA_INVALID;
    kflua *runtime = kflua_new();
    if (!runtime) return KFLUA_FAILED;

    int status = kflua_set(runtime, "kubeconfig", argv[1]);
    if (status == KFLUA_OK) status = kflua_set(runtime, "namespace", argv[2]);
    if (status == KFLUA_OK) status = run_job(runtime, argv[2], argv[3]);
    if (status != KFLUA_OK) fprintf(stderr, "%s\n", kflua_error(runtime));
    kflua_free(runtime);
    return status;
}
