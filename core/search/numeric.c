/* Random numbers, and the little linear algebra that the samplers need. */
#include "search/search.h"

#include <math.h>

/* SplitMix64. */
uint64_t kf_random_bits(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

double kf_uniform(kf_study *s) { return (double)(kf_random_bits(&s->random) >> 11) * 0x1p-53; }

double kf_normal(kf_study *s) {
    double radius = sqrt(-2 * log(1 - kf_uniform(s)));
    return radius * cos(2 * M_PI * kf_uniform(s));
}

/* Four sums, so that each addition need not wait for the one before. */
static double dot(const double *a, const double *b, int n) {
    double sums[4] = {0};
    int k = 0;
    for (; k + 4 <= n; k += 4)
        for (int lane = 0; lane < 4; lane++) sums[lane] += a[k + lane] * b[k + lane];
    for (; k < n; k++) sums[0] += a[k] * b[k];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

bool kf_cholesky(double *a, int n) {
    for (int i = 0; i < n; i++) {
        double *row = a + (size_t)i * (size_t)n;
        for (int j = 0; j <= i; j++) {
            const double *other = a + (size_t)j * (size_t)n;
            double rest = row[j] - dot(row, other, j);
            if (j == i && !(rest > 0)) return false;
            row[j] = j == i ? sqrt(rest) : rest / other[j];
        }
    }
    return true;
}

void kf_solve_lower(const double *lower, int n, double *b) {
    int first = 0;
    while (first < n && b[first] == 0) first++;
    for (int i = first; i < n; i++) {
        const double *row = lower + (size_t)i * (size_t)n;
        b[i] = (b[i] - dot(row + first, b + first, i - first)) / row[i];
    }
}
