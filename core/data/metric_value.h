/* A metric's value in a line of text, which ends with a NUL. What could mean two things is no value. */
#ifndef KF_DATA_METRIC_VALUE_H
#define KF_DATA_METRIC_VALUE_H

#include "data/number.h"

typedef struct kf_metric_value {
    const char *end; /* of the number in the line */
    bool is_integer;
    lua_Integer integer;
    double number;
} kf_metric_value;

static inline bool kf_is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

static inline bool kf_is_word(char c) { return kf_is_letter(c) || kf_is_digit(c) || c == '_'; }

static inline bool kf_is_blank(char c) { return c == ' ' || c == '\t'; }

static inline const char *kf_skip_blanks(const char *text) {
    while (kf_is_blank(*text)) text++;
    return text;
}

/* Reads a number that stands by itself: not the start of 3s, 1.2.3, 1,234, 3/10 or 12:30. */
bool kf_read_bare_value(const char *text, kf_metric_value *value);

/* Also reads '0.25', tensor(0.25, device='cpu'), np.float64(0.25) and the like. */
bool kf_read_printed_value(const char *text, kf_metric_value *value);

/* Whether a text is meant as a metric's value, even if it cannot be read as one. */
bool kf_starts_like_value(const char *text);

void kf_push_metric_value(lua_State *L, const kf_metric_value *value);

#endif
