/* Hyperband (Li et al., 2018). One dimension is the resource. Brackets of random points start with little of
 * it, and the best of each rung run again with `eta` times as much. A trial's number says where it belongs.
 */
#include "search/search.h"

#include <math.h>
#include <string.h>

/* Takes the best of the trials from `first` to before `last` that has not had the resource yet. */
static kf_proposal promote(kf_study *s, int first, int last, double resource, double *point) {
    for (int i = first; i < last; i++)
        if (isnan(s->losses[i])) return KF_MUST_WAIT;
    for (const int *trial = s->ranked; trial < s->ranked + s->done; trial++) {
        if (*trial < first || *trial >= last) continue;
        memcpy(point, kf_point(s, *trial), (size_t)s->d * sizeof *point);
        point[s->settings.resource] = resource;
        if (kf_snap_is_new(s, point)) return KF_PROPOSED;
    }
    kf_sample_random(s, point);
    point[s->settings.resource] = resource;
    return KF_PROPOSED;
}

kf_proposal kf_sample_hyperband(kf_study *s, double *point) {
    const kf_dimension *dim = &s->space[s->settings.resource];
    double eta = s->settings.eta, most = s->settings.max_resource, least = dim->min > 0 ? dim->min : 1;
    int rungs = 1 + (int)fmin(fmax(log(most / least) / log(eta) + 1e-9, 0), 20), start = 0;
    do {
        for (int bracket = rungs - 1; bracket >= 0; bracket--) {
            double size = ceil(rungs * pow(eta, bracket) / (bracket + 1));
            for (int rung = 0, before = start; rung <= bracket; rung++) {
                double resource = kf_to_unit(dim, most * pow(eta, rung - bracket));
                if (s->n - start < size) return promote(s, before, start, resource, point);
                before = start;
                start += (int)size;
                size = fmax(floor(size / eta), 1);
            }
        }
    } while (!s->settings.single_pass);
    return KF_EXHAUSTED;
}
