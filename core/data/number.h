/* Numbers to and from text, whatever locale the host has set. */
#ifndef KF_DATA_NUMBER_H
#define KF_DATA_NUMBER_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

enum { KF_NUMBER_SIZE = 32 };

/* Writes the shortest text that reads back as the number at index: 32, not 32.0. Returns its length. */
size_t kf_format_number(lua_State *L, int index, char text[KF_NUMBER_SIZE]);

/* strtod, with a point. */
double kf_strtod(const char *text, char **end);

/* Pushes an integer if the value is whole and fits, else a float. */
void kf_push_number(lua_State *L, double value);

static inline bool kf_is_digit(char c) { return c >= '0' && c <= '9'; }

static inline const char *kf_skip_digits(const char *text) {
    while (kf_is_digit(*text)) text++;
    return text;
}

/* Skips digits with an optional point, as in 1, 1.5, .5 and 5. Returns NULL if there is no digit. */
static inline const char *kf_skip_decimal(const char *text) {
    const char *point = kf_skip_digits(text), *end = *point == '.' ? kf_skip_digits(point + 1) : point;
    return point > text || end > point + 1 ? end : NULL;
}

/* Skips an exponent such as e-5, if one is there. */
static inline const char *kf_skip_exponent(const char *text) {
    if (*text != 'e' && *text != 'E') return text;
    const char *digits = text + 1 + (text[1] == '+' || text[1] == '-');
    return kf_is_digit(*digits) ? kf_skip_digits(digits) : text;
}

void kf_open_number(lua_State *L);

#endif
