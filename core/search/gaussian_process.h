/* A Gaussian process over some of a study's trials, with a Matern 5/2 kernel. */
#ifndef KF_SEARCH_GAUSSIAN_PROCESS_H
#define KF_SEARCH_GAUSSIAN_PROCESS_H

#include "search/search.h"

enum { KF_MAX_OBSERVATIONS = 96 };

typedef struct kf_gp {
    kf_study *study;
    int n;
    const double *x[KF_MAX_OBSERVATIONS];
    double y[KF_MAX_OBSERVATIONS];
    double weights[KF_MAX_DIMENSIONS]; /* the inverse squares of the length scales */
    double amplitude, noise;
    double *lower;                        /* the factor of the covariance */
    double whitened[KF_MAX_OBSERVATIONS]; /* y, solved by it */
} kf_gp;

/* Turns y into a scale of the process's choosing, which keeps its order, and fits the kernel to it. */
void kf_gp_fit(kf_gp *);

/* Call it after adding observations. False if the covariance is singular. */
bool kf_gp_factor(kf_gp *);

void kf_gp_predict(const kf_gp *, const double *point, double *mean, double *deviation);

#endif
