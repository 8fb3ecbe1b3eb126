#include "link/wire.h"

#include <stdlib.h>
#include <string.h>

wire_writer wire_begin(uint32_t kind) {
    wire_writer writer = {0};
    wire_put_u32(&writer, kind);
    return writer;
}

void wire_put(wire_writer *writer, const void *data, size_t bytes) {
    if (writer->failed || bytes == 0) {
        return;
    }
    if (writer->data == NULL || bytes > writer->capacity - writer->size) {
        size_t capacity = 2 * writer->size + bytes + 128;
        uint8_t *grown = realloc(writer->data, capacity);
        if (grown == NULL) {
            writer->failed = true;
            return;
        }
        writer->data = grown;
        writer->capacity = capacity;
    }
    memcpy(writer->data + writer->size, data, bytes);
    writer->size += bytes;
}

void wire_put_u32(wire_writer *writer, uint32_t value) {
    wire_put(writer, &value, sizeof value);
}

void wire_put_u64(wire_writer *writer, uint64_t value) {
    wire_put(writer, &value, sizeof value);
}

void wire_put_text(wire_writer *writer, const char *text) {
    text = text != NULL ? text : "";
    size_t bytes = strlen(text) + 1;
    wire_put_u64(writer, bytes);
    wire_put(writer, text, bytes);
}

void wire_put_outcome(wire_writer *writer, const ty_error *outcome) {
    wire_put_u32(writer, outcome != NULL ? (uint32_t)outcome->status : TY_OK);
    if (outcome != NULL && outcome->status != TY_OK) {
        wire_put_text(writer, outcome->message);
    }
}

const void *wire_view(wire_reader *reader, uint64_t bytes) {
    if (reader->failed || bytes > reader->left) {
        reader->failed = true;
        return NULL;
    }
    const uint8_t *view = reader->data;
    reader->data += bytes;
    reader->left -= (size_t)bytes;
    return view;
}

void wire_get(wire_reader *reader, void *out_data, size_t bytes) {
    const void *view = wire_view(reader, bytes);
    if (view != NULL) {
        memcpy(out_data, view, bytes);
    } else {
        memset(out_data, 0, bytes);
    }
}

uint32_t wire_get_u32(wire_reader *reader) {
    uint32_t value;
    wire_get(reader, &value, sizeof value);
    return value;
}

uint64_t wire_get_u64(wire_reader *reader) {
    uint64_t value;
    wire_get(reader, &value, sizeof value);
    return value;
}

uint32_t wire_get_count(wire_reader *reader, size_t least_bytes) {
    uint32_t count = wire_get_u32(reader);
    reader->failed |= count > reader->left / least_bytes;
    return reader->failed ? 0 : count;
}

const char *wire_get_text(wire_reader *reader) {
    uint64_t bytes = wire_get_u64(reader);
    const char *text = wire_view(reader, bytes);
    if (text == NULL || bytes == 0 || text[bytes - 1] != '\0') {
        reader->failed = true;
        return "";
    }
    return text;
}

ty_status wire_get_outcome(wire_reader *reader, ty_error *error) {
    ty_status status = (ty_status)wire_get_u32(reader);
    if (status != TY_OK) {
        ty_error_format(error, status, "%s", wire_get_text(reader));
    }
    return status;
}

bool wire_is_spent(const wire_reader *reader) {
    return !reader->failed && reader->left == 0;
}
