#include "text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for any ordinary token, so that streaming them allocates once. */
enum { SPARE_BYTES = 1024 };

span span_of(const char *text) {
    return (span){text, strlen(text)};
}

int span_compare(span a, span b) {
    size_t shared = a.length < b.length ? a.length : b.length;
    int order = shared != 0 ? memcmp(a.data, b.data, shared) : 0;
    return order != 0 ? order : (a.length > b.length) - (a.length < b.length);
}

bool span_is(span text, const char *wanted) {
    return span_compare(text, span_of(wanted)) == 0;
}

span span_after(span text, size_t count) {
    return (span){text.data + count, text.length - count};
}

int utf8_decode(span text, uint32_t *out_code) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    uint8_t lead = bytes[0];
    *out_code = lead;
    if (lead < 0x80) {
        return 1;
    }
    if (lead < 0xc2 || lead > 0xf4) {
        return UTF8_INVALID;
    }
    int length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and what is past U+10FFFF. */
    uint8_t lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    uint32_t code = lead & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((size_t)i == text.length) {
            return UTF8_UNFINISHED;
        }
        if (bytes[i] < lowest || bytes[i] > highest) {
            return UTF8_INVALID;
        }
        code = code << 6 | (bytes[i] & 0x3fU);
        lowest = 0x80;
        highest = 0xbf;
    }
    *out_code = code;
    return length;
}

bool character_is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

void buffer_add(buffer *target, const void *data, size_t length) {
    if (target->failed || length == 0) {
        return;
    }
    if (length > target->capacity - target->length) {
        size_t capacity = 2 * (target->length + length) + SPARE_BYTES;
        char *grown = realloc(target->data, capacity);
        if (grown == NULL) {
            target->failed = true;
            return;
        }
        target->data = grown;
        target->capacity = capacity;
    }
    memcpy(target->data + target->length, data, length);
    target->length += length;
}

void buffer_printf(buffer *target, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        target->failed = true;
        return;
    }
    buffer_add(target, text, (size_t)length);
    free(text);
}

void buffer_add_json(buffer *target, span text) {
    buffer_add(target, "\"", 1);
    while (text.length != 0) {
        uint32_t code = 0;
        int length = utf8_decode(text, &code);
        if (length <= 0 || character_is_control(code) || code == '"' || code == '\\') {
            buffer_printf(target, "\\u%04x", length <= 0 ? 0xfffdU : code);
            length = length > 0 ? length : 1;
        } else {
            buffer_add(target, text.data, (size_t)length);
        }
        text = span_after(text, (size_t)length);
    }
    buffer_add(target, "\"", 1);
}

size_t buffer_add_characters(buffer *target, span text, bool final) {
    size_t taken = 0;
    while (taken < text.length) {
        uint32_t code = 0;
        int length = utf8_decode(span_after(text, taken), &code);
        if (length == UTF8_UNFINISHED && !final) {
            break;
        }
        span character =
            length > 0 ? (span){text.data + taken, (size_t)length} : span_of(UTF8_REPLACEMENT);
        buffer_add(target, character.data, character.length);
        taken += length > 0 ? (size_t)length : 1;
    }
    return taken;
}

span buffer_span(const buffer *source) {
    return (span){source->data != NULL ? source->data : "", source->length};
}

ty_status buffer_status(const buffer *source, ty_error *error) {
    return source->failed ? fail_memory(error) : TY_OK;
}
