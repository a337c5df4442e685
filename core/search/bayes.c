/* Bayesian optimization: the point at which a Gaussian process expects the most improvement. */
#include "search/gaussian_process.h"

#include <math.h>
#include <string.h>

/* The cost of a fit is cubic, so a long search is modelled by its best trials and a spread of the rest. */
enum { MAX_MODELLED = 64, ALWAYS_BEST = 36, MAX_FAILED = 8 };
enum { WIDE_DRAWS = 150, CLIMBS = 4, CLIMB_STEPS = 100 };

static void observe(kf_gp *p, int trial, double y) {
    p->x[p->n] = kf_point(p->study, trial);
    p->y[p->n++] = y;
}

static void observe_results(kf_gp *p) {
    const kf_study *s = p->study;
    int count = s->done < MAX_MODELLED ? s->done : MAX_MODELLED;
    for (int i = 0; i < count; i++) {
        int64_t beyond = i - ALWAYS_BEST;
        int rank =
            beyond < 0 ? i : ALWAYS_BEST + (int)(beyond * (s->done - ALWAYS_BEST) / (count - ALWAYS_BEST));
        observe(p, s->ranked[rank], s->losses[s->ranked[rank]]);
    }
    for (int i = s->n - 1; i >= 0 && p->n < count + MAX_FAILED; i--)
        if (isinf(s->losses[i])) observe(p, i, s->losses[s->ranked[s->done - 1]]);
}

/* A pending trial is taken to turn out as predicted, but no better than the best, so that no improvement
 * is expected there. */
static bool observe_pending(kf_gp *p) {
    const kf_study *s = p->study;
    kf_gp fitted = *p;
    for (int i = s->n - 1; i >= 0 && p->n < KF_MAX_OBSERVATIONS; i--) {
        double mean, deviation;
        if (!isnan(s->losses[i])) continue;
        kf_gp_predict(&fitted, kf_point(s, i), &mean, &deviation);
        observe(p, i, fmax(mean + deviation / 2, p->y[0]));
    }
    return p->n == fitted.n || kf_gp_factor(p);
}

/* The log of the expected improvement. Far out, where that would round to nothing, its asymptote. */
static double log_expected_improvement(const kf_gp *p, double *point) {
    double mean, deviation;
    if (!kf_snap_is_new(p->study, point)) return -INFINITY;
    kf_gp_predict(p, point, &mean, &deviation);
    double z = (p->y[0] - mean) / deviation, log_density = -z * z / 2 - log(2 * M_PI) / 2;
    if (z < -6) return log(deviation) + log_density - 2 * log(-z);
    return log(deviation * (z * erfc(-z / M_SQRT2) / 2 + exp(log_density)));
}

/* Takes random steps from a point, longer after one that helped and shorter after one that did not. */
static double climb(const kf_gp *p, double *point) {
    kf_study *s = p->study;
    double next[KF_MAX_DIMENSIONS], height = log_expected_improvement(p, point), stride = 0.08;
    for (int step = 0; step < CLIMB_STEPS; step++) {
        int axis = step % 2 ? (int)(kf_uniform(s) * s->d) : -1;
        for (int j = 0; j < s->d; j++) {
            const kf_dimension *dim = &s->space[j];
            next[j] = point[j];
            if (j == axis && dim->is_categorical)
                next[j] = kf_uniform(s);
            else if (j == axis)
                next[j] += kf_normal(s) * fmax(2 * stride, dim->levels > 0 ? 1 / dim->levels : 0);
            else if (axis < 0 && !dim->is_categorical)
                next[j] += kf_normal(s) * stride;
        }
        double reached = log_expected_improvement(p, next);
        stride = fmin(stride * (reached > height ? 1.4 : 0.9), 0.3);
        if (reached <= height) continue;
        height = reached;
        memcpy(point, next, (size_t)s->d * sizeof *point);
    }
    return height;
}

static void best_of_wide_draws(const kf_gp *p, double *point) {
    double candidate[KF_MAX_DIMENSIONS], best = -INFINITY;
    for (int i = 0; i < WIDE_DRAWS; i++) {
        kf_sample_random(p->study, candidate);
        double height = log_expected_improvement(p, candidate);
        if (i > 0 && height <= best) continue;
        best = height;
        memcpy(point, candidate, (size_t)p->study->d * sizeof *point);
    }
}

kf_proposal kf_sample_gp(kf_study *s, double *point) {
    kf_gp p = {.study = s};
    if (s->n < s->settings.startup || s->done < 3) return kf_sample_sobol(s, point);
    observe_results(&p);
    kf_gp_fit(&p);
    if (!kf_gp_factor(&p) || !observe_pending(&p)) return kf_sample_random(s, point);

    double start[KF_MAX_DIMENSIONS], best = -INFINITY;
    size_t size = (size_t)s->d * sizeof *point;
    for (int i = 0; i < CLIMBS; i++) {
        if (i % 2)
            best_of_wide_draws(&p, start);
        else
            memcpy(start, p.x[i == 0 ? 0 : (int)(kf_uniform(s) * fmin(s->done, 10))], size);
        double height = climb(&p, start);
        if (i > 0 && height <= best) continue;
        best = height;
        memcpy(point, start, size);
    }
    return KF_PROPOSED;
}
