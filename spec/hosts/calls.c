/* calls CASE NAMESPACE KEY VALUE: the functions that need no script, with one setting that picks a backend.
 * It prints a line if the case holds, and else aborts. */
#define _GNU_SOURCE
#undef NDEBUG
#include <assert.h>
#include <dirent.h>
#include <kflua.h>
#include <lauxlib.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static kflua *k;
static const char *reply;
static char maps[128];

static void check(int line, int status, int wanted, const char *in_error, const char *in_reply) {
    if (status == wanted && strstr(kflua_error(k), in_error) && (status == KFLUA_OK) == !*kflua_error(k) &&
        (in_reply ? reply && strstr(reply, in_reply) : !reply))
        return;
    fprintf(stderr, "line %d gave %d: %s\n%s\n", line, status, kflua_error(k), reply ? reply : "no reply");
    abort();
}

#define EXPECT(...) check(__LINE__, __VA_ARGS__)

static int request(const char *method, const char *name, const char *body) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", maps, name);
    return kflua_request(k, method, path, body, &reply);
}

static int create(const char *name) {
    char body[256];
    snprintf(body, sizeof body, "{\"metadata\": {\"name\": \"%s\", \"labels\": {\"is\": \"%s\"}}}", name,
             name);
    return request("POST", "", body);
}

static int wait_for(const char *name, const char *options) {
    return kflua_wait(k, "cm", name, options, &reply);
}

static void lua(const char *source) {
    if (luaL_dostring(kflua_state(k), source) == LUA_OK) return;
    fprintf(stderr, "%s\n%s\n", source, luaL_tolstring(kflua_state(k), -1, NULL));
    abort();
}

static void patches(void) {
    const char *from = "{\"a\": [1, 9007199254740993], \"b\": {}}";
    EXPECT(kflua_json_diff(k, from, "{\"a\": [1, 9007199254740993, []]}", &reply), KFLUA_OK, "", "remove");
    EXPECT(kflua_json_patch(k, from, reply, &reply), KFLUA_OK, "", "{\"a\":[1,9007199254740993,[]]}");
    EXPECT(kflua_json_patch(k, from, "{\"a\": null}", &reply), KFLUA_OK, "", "{\"b\":{}}");
    EXPECT(kflua_json_diff(k, "null", "null", &reply), KFLUA_OK, "", "[]");
    EXPECT(kflua_json_patch(k, "false", "[]", &reply), KFLUA_OK, "", "false");
    EXPECT(kflua_json_patch(k, from, "[{\"op\": \"remove\", \"path\": \"/c\"}]", &reply), KFLUA_INVALID, "/c",
           NULL);
    EXPECT(kflua_json_patch(k, from, "[", &reply), KFLUA_INVALID, "the patch", NULL);
    EXPECT(kflua_json_diff(k, NULL, from, &reply), KFLUA_INVALID, "NULL", NULL);
    assert(kflua_json_diff(k, from, from, NULL) == KFLUA_OK);
}

static void objects(void) {
    EXPECT(create("a"), KFLUA_OK, "", "\"uid\"");
    EXPECT(request("PUT", "a", reply), KFLUA_OK, "", "\"uid\"");
    EXPECT(create("a"), KFLUA_FAILED, "already exists", "\"reason\":\"AlreadyExists\"");
    EXPECT(request("PATCH", "a", "{\"data\": {\"up\": \"yes\"}}"), KFLUA_OK, "", "\"up\":\"yes\"");
    EXPECT(wait_for("a", "{\"fields\": {\"/data/up\": \"yes\", \"/data/no\": null}}"), KFLUA_OK, "",
           "\"uid\"");
    EXPECT(wait_for(NULL, "{\"selector\": \"is=a\", \"fields\": {\"/data/up\": \"yes\"}}"), KFLUA_OK, "",
           "[{");
    EXPECT(wait_for("a", "{\"fields\": {\"/data/up\": \"no\"}, \"timeout\": 0.1}"), KFLUA_FAILED, "timed out",
           "Timeout");
    EXPECT(wait_for("a", "{\"fields\": {\"data.up\": \"no\"}}"), KFLUA_INVALID, "no JSON Pointer", "Usage");
    EXPECT(wait_for("a", "{\"delted\": true}"), KFLUA_INVALID, "did you mean", "Usage");
    EXPECT(wait_for("a", NULL), KFLUA_INVALID, "NULL", "Usage");
    EXPECT(request("PATCH", "a", "{"), KFLUA_INVALID, "", "Invalid");
    EXPECT(kflua_request(k, NULL, NULL, NULL, &reply), KFLUA_INVALID, "needs a method", "Usage");
    EXPECT(request("DELETE", "a", NULL), KFLUA_OK, "", "");
    EXPECT(wait_for("a", "{\"deleted\": true}"), KFLUA_OK, "", "null");
    EXPECT(request("GET", "a", NULL), KFLUA_FAILED, "not found", "\"code\":404");
    assert(lua_gettop(kflua_state(k)) == 0);
}

static void note_manifest(void *flag, const char *json) {
    *(int *)flag |= strstr(json, "\"manifest\"") != NULL;
}

static void settings(void) {
    lua("kf = require 'kflua' held = kf.client() assert(require('kflua.kube').connect) "
        "function try(client) return select(2, pcall(client.create, client, "
        "  { apiVersion = 'v1', kind = 'ConfigMap', metadata = { generateName = 'x' } })).kind end "
        "assert(try(held) == 'ConfigMap')");
    assert(kflua_set(k, "policy", "deny.lua") == KFLUA_OK);
    EXPECT(create("b"), KFLUA_DENIED, "not today", "Denied");
    lua("assert(try(kf.client()) == 'Denied' and try(held) == 'Denied')");
    assert(kflua_set(k, "policy", NULL) == KFLUA_OK);
    EXPECT(create("b"), KFLUA_OK, "", "\"uid\"");
    lua("assert(try(held) == 'ConfigMap')");

    int has_shown = 0;
    kflua_on_event(k, note_manifest, &has_shown);
    assert(kflua_set(k, "dry-run", "true") == KFLUA_OK);
    EXPECT(create("dry"), KFLUA_OK, "", "dry");
    EXPECT(request("DELETE", "b", NULL), KFLUA_OK, "", "null");
    assert(has_shown && kflua_set(k, "dry-run", NULL) == KFLUA_OK);
    kflua_on_event(k, NULL, NULL);
    EXPECT(request("GET", "dry", NULL), KFLUA_FAILED, "not found", "NotFound");
    EXPECT(request("GET", "b", NULL), KFLUA_OK, "", "\"uid\"");

    assert(kflua_set(k, "namespace", "elsewhere") == KFLUA_OK);
    lua("assert(held.namespace == 'elsewhere' and not held:exists('cm', 'b'))");
    assert(kflua_set(k, "policy", "absent.lua") == KFLUA_OK);
    EXPECT(create("c"), KFLUA_INVALID, "absent.lua", "Invalid");
}

static int count_descriptors(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    assert(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void changes(void) {
    EXPECT(create("f"), KFLUA_OK, "", "\"uid\"");
    int before = count_descriptors();
    for (int i = 0; i < 100; i++) {
        assert(kflua_set(k, "request-timeout", i % 2 ? "60" : "90") == KFLUA_OK);
        EXPECT(wait_for("f", "{\"fields\": {\"/metadata/name\": \"f\"}}"), KFLUA_OK, "", "\"uid\"");
    }
    fprintf(stderr, "%d descriptors, then %d\n", before, count_descriptors());
    assert(count_descriptors() < before + 10);
}

static int call_within_run(lua_State *L) {
    EXPECT(create("d"), KFLUA_INVALID, "under way", "Usage");
    EXPECT(kflua_json_patch(k, "{}", "{\"a\": 1}", &reply), KFLUA_OK, "", "{\"a\":1}");
    lua_pushstring(L, reply);
    return 1;
}

static void runs(void) {
    lua_register(kflua_state(k), "call", call_within_run);
    assert(kflua_start_string(k, "require('kflua').sleep(0) assert(call() == '{\"a\":1}')", "case") ==
           KFLUA_OK);
    EXPECT(wait_for("d", "{\"deleted\": true}"), KFLUA_INVALID, "under way", "Usage");
    int status;
    while ((status = kflua_step(k)) == KFLUA_PENDING) continue;
    EXPECT(status, KFLUA_OK, "", "");
    assert(kflua_set(k, "instruction-limit", "1e5") == KFLUA_OK);
    assert(kflua_run_string(k, "while true do end", "case") == KFLUA_FAILED);
    kflua_cancel(k); /* too late for the run, and too early for the request */
    EXPECT(create("d"), KFLUA_OK, "", "\"uid\"");
    assert(kflua_run_string(k, "require('kflua').client():delete('cm', 'd')", "case") == KFLUA_OK);
    EXPECT(wait_for("d", "{\"deleted\": true}"), KFLUA_OK, "", "null");
}

static atomic_int has_returned;

/* Nothing tells when the wait has begun, and a cancel before that is dropped. */
static void *cancel_until_it_returns(void *unused) {
    for (int i = 0; i < 2400 && !has_returned; i++) {
        usleep(50000);
        kflua_cancel(k);
    }
    return unused;
}

static void cancel(void) {
    pthread_t other;
    assert(pthread_create(&other, NULL, cancel_until_it_returns, NULL) == 0);
    int status = wait_for("never", "{\"appear\": true, \"condition\": \"Ready\", \"timeout\": 120}");
    has_returned = 1;
    pthread_join(other, NULL);
    EXPECT(status, KFLUA_INTERRUPTED, "interrupted", "Cancelled");
    EXPECT(create("e"), KFLUA_OK, "", "\"uid\"");
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"patches", patches}, {"objects", objects}, {"settings", settings},
                 {"changes", changes}, {"runs", runs},       {"cancel", cancel}};
    assert(argc == 5 && (k = kflua_new()));
    assert(kflua_set(k, "namespace", argv[2]) == KFLUA_OK && kflua_set(k, argv[3], argv[4]) == KFLUA_OK);
    snprintf(maps, sizeof maps, "/api/v1/namespaces/%s/configmaps", argv[2]);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) != 0) continue;
        cases[i].run();
        puts("it holds");
    }
    kflua_free(k);
    return 0;
}
