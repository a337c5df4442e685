#include "search/gaussian_process.h"

#include <math.h>
#include <string.h>

enum { FIT_ROUNDS = 14, WARPS = 5 };

static double gap(const kf_gp *p, const double *a, const double *b, int j) {
    double difference = a[j] - b[j];
    return p->study->space[j].is_categorical ? fabs(difference) > 1e-9 : difference * difference;
}

/* Also gives the derivative by the squared distance. */
static double kernel(const kf_gp *p, const double *a, const double *b, double *slope) {
    double squared = 0;
    for (int j = 0; j < p->study->d; j++) squared += p->weights[j] * gap(p, a, b, j);
    double r = sqrt(5 * squared), decay = p->amplitude * exp(-r);
    *slope = -5.0 / 6 * (1 + r) * decay;
    return (1 + r + r * r / 3) * decay;
}

static void whiten(kf_gp *p) {
    memcpy(p->whitened, p->y, sizeof p->y);
    kf_solve_lower(p->lower, p->n, p->whitened);
}

/* The upper triangle keeps the kernel's slopes, for the gradient. */
bool kf_gp_factor(kf_gp *p) {
    for (int a = 0; a < p->n; a++) {
        for (int b = 0; b < a; b++)
            p->lower[a * p->n + b] = kernel(p, p->x[a], p->x[b], &p->lower[b * p->n + a]);
        p->lower[a * p->n + a] = p->amplitude + p->noise;
    }
    if (!kf_cholesky(p->lower, p->n)) return false;
    whiten(p);
    return true;
}

void kf_gp_predict(const kf_gp *p, const double *point, double *mean, double *deviation) {
    double k[KF_MAX_OBSERVATIONS], variance = p->amplitude, slope;
    for (int a = 0; a < p->n; a++) k[a] = kernel(p, point, p->x[a], &slope);
    kf_solve_lower(p->lower, p->n, k);
    *mean = 0;
    for (int a = 0; a < p->n; a++) {
        *mean += k[a] * p->whitened[a];
        variance -= k[a] * k[a];
    }
    *deviation = sqrt(fmax(variance, 1e-14));
}

/* Of the log likelihood, by the logs of the weights, the amplitude and the noise. */
static void gradient(const kf_gp *p, double *inverse, double *slopes) {
    int n = p->n, d = p->study->d;
    double alpha[KF_MAX_OBSERVATIONS] = {0}, fit = 0, trace = 0;
    for (int a = 0; a < n; a++) { /* row a is column a of the factor's inverse */
        double *row = memset(inverse + (size_t)a * (size_t)n, 0, (size_t)n * sizeof *row);
        row[a] = 1;
        kf_solve_lower(p->lower, n, row);
        for (int k = a; k < n; k++) alpha[a] += row[k] * p->whitened[k];
        fit += p->whitened[a] * p->whitened[a];
    }
    memset(slopes, 0, (size_t)(d + 2) * sizeof *slopes);
    for (int a = 0; a < n; a++) {
        for (int b = 0; b <= a; b++) {
            double surprise = alpha[a] * alpha[b];
            for (int k = a; k < n; k++) surprise -= inverse[a * n + k] * inverse[b * n + k];
            if (b == a) trace += surprise;
            for (int j = 0; j < d && b < a; j++)
                slopes[j] += surprise * p->lower[b * n + a] * p->weights[j] * gap(p, p->x[a], p->x[b], j);
        }
    }
    slopes[d + 1] = trace * p->noise / 2;
    slopes[d] = (fit - n) / 2 - slopes[d + 1];
}

/* A few awful losses would flatten all the others, so the higher `strength`, the nearer the scale is to a
 * logarithm. Returns the log of the Jacobian, by which scales can be compared. */
static double warp(kf_gp *p, const double *raw, int strength) {
    double low = INFINITY, high = -INFINITY, mean = 0, variance = 0, jacobian = 0;
    for (int a = 0; a < p->n; a++) {
        low = fmin(low, raw[a]);
        high = fmax(high, raw[a]);
    }
    double offset = 10 * pow(0.1, strength), range = high > low ? high / 2 - low / 2 : 1;
    for (int a = 0; a < p->n; a++) {
        p->y[a] = log((raw[a] / 2 - low / 2) / range + offset);
        mean += p->y[a] / p->n;
        jacobian -= p->y[a];
    }
    for (int a = 0; a < p->n; a++) variance += (p->y[a] - mean) * (p->y[a] - mean) / p->n;
    double deviation = fmax(sqrt(variance), 1e-12);
    for (int a = 0; a < p->n; a++) p->y[a] = (p->y[a] - mean) / deviation;
    return jacobian - p->n * log(deviation);
}

/* The covariance must be factored. The amplitude that suits each scale best is taken for granted. */
static void choose_warp(kf_gp *p, const double *raw) {
    double best = -INFINITY;
    int chosen = 0;
    for (int strength = 0; strength < WARPS; strength++) {
        double likelihood = warp(p, raw, strength), fit = 1e-300;
        whiten(p);
        for (int a = 0; a < p->n; a++) fit += p->whitened[a] * p->whitened[a];
        likelihood -= p->n * log(fit) / 2 + 2 * strength;
        if (likelihood > best) {
            best = likelihood;
            chosen = strength;
        }
    }
    warp(p, raw, chosen);
    whiten(p);
}

/* What is fitted. `centre` and `spread` are those of the prior on its log. */
typedef struct hyperparameter {
    double *value, centre, spread, step, last_slope;
} hyperparameter;

/* In the order of the gradient: the weights, the amplitude and the noise. */
static void start_hyperparameters(kf_gp *p, hyperparameter *parameters) {
    int d = p->study->d;
    for (int j = 0; j < d; j++) {
        double centre = log((p->study->space[j].is_categorical ? 1.0 : 12.0) / d);
        parameters[j] =
            (hyperparameter){.value = &p->weights[j], .centre = centre, .spread = 1.7, .step = 0.5};
        p->weights[j] = exp(centre);
    }
    parameters[d] = (hyperparameter){.value = &p->amplitude, .centre = 0.5, .spread = 1.7, .step = 0.5};
    p->amplitude = exp(0.5);
    parameters[d + 1] = (hyperparameter){.value = &p->noise, .centre = -9, .spread = 4, .step = 1.5};
    p->noise = exp(-6);
}

/* Resilient propagation: each parameter steps by its gradient's sign axis, under a normal prior on its log.
 */
void kf_gp_fit(kf_gp *p) {
    int d = p->study->d;
    size_t cells = (size_t)KF_MAX_OBSERVATIONS * KF_MAX_OBSERVATIONS;
    double raw[KF_MAX_OBSERVATIONS], slopes[KF_MAX_DIMENSIONS + 2] = {0};
    hyperparameter parameters[KF_MAX_DIMENSIONS + 2] = {0};
    double *inverse = kf_scratch(p->study, cells, sizeof *inverse);
    p->lower = kf_scratch(p->study, cells, sizeof *p->lower);
    memcpy(raw, p->y, sizeof raw);
    start_hyperparameters(p, parameters);
    warp(p, raw, 0);
    for (int round = 0; round < FIT_ROUNDS && kf_gp_factor(p); round++) {
        if (round % 4 == 0) choose_warp(p, raw);
        gradient(p, inverse, slopes);
        for (int j = 0; j < d + 2; j++) {
            double at = log(*parameters[j].value), spread = parameters[j].spread;
            double slope = slopes[j] - (at - parameters[j].centre) / (spread * spread);
            if (round > 0) parameters[j].step *= slope * parameters[j].last_slope > 0 ? 1.2 : 0.5;
            parameters[j].last_slope = slope;
            *parameters[j].value = exp(fmin(fmax(at + copysign(parameters[j].step, slope), -18), 12));
        }
    }
}
