/* Runs of bytes, UTF-8, and a buffer that grows. */
#ifndef LLM_TEXT_H
#define LLM_TEXT_H

#include "failure.h"

/* Borrowed, and not terminated. */
typedef struct span {
    const char *data;
    size_t length;
} span;

/* The arguments of a "%.*s" that quotes a file's text, which may be of any length. */
#define SPAN_SHOWN(text) (int)((text).length < 80 ? (text).length : 80), (text).data

span span_of(const char *text);
int span_compare(span a, span b);
bool span_is(span text, const char *wanted);
/* Without the first `count` bytes, which it must have. */
span span_after(span text, size_t count);

enum { UTF8_INVALID = 0, UTF8_UNFINISHED = -1 };
#define UTF8_REPLACEMENT "\xef\xbf\xbd"

/* The length of the character that non-empty text starts with, or one of the two above. */
int utf8_decode(span text, uint32_t *out_code);
/* Whether a terminal acts on the character, or reorders the text around it. */
bool character_is_control(uint32_t code);

/* Zeroed is empty. Running out of memory sticks in `failed`. Free `data`. */
typedef struct buffer {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
} buffer;

void buffer_add(buffer *target, const void *data, size_t length);
void buffer_printf(buffer *target, const char *format, ...) PRINTF_LIKE(2);
/* A quoted JSON string, in which bytes that are not UTF-8 become U+FFFD. */
void buffer_add_json(buffer *target, span text);
/* Adds the whole characters of `text`, with U+FFFD for what is not UTF-8, and returns the bytes it
   took. An unfinished last character is left, unless the text is `final`. */
size_t buffer_add_characters(buffer *target, span text, bool final);
span buffer_span(const buffer *source);
ty_status buffer_status(const buffer *source, ty_error *error);

#endif
