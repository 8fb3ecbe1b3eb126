/* Writing and reading the bytes of a message. A failure sticks, so callers look for it once, at the
   end. All ranks run one release on one byte order, which the roll call checks. */
#ifndef TY_MPI_WIRE_H
#define TY_MPI_WIRE_H

#include <tensoryard/kit.h>

/* Starts zeroed. `free` releases its data. */
typedef struct wire_writer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed; /* out of memory */
} wire_writer;

/* A new message of a kind from protocol.h. */
wire_writer wire_begin(uint32_t kind);
void wire_put(wire_writer *writer, const void *data, size_t bytes);
void wire_put_u32(wire_writer *writer, uint32_t value);
void wire_put_u64(wire_writer *writer, uint64_t value);
/* NULL goes as "". */
void wire_put_text(wire_writer *writer, const char *text);
/* A status and, unless it is TY_OK, its message. NULL goes as TY_OK. */
void wire_put_outcome(wire_writer *writer, const ty_error *outcome);

/* Once it has failed, everything reads as zeros. */
typedef struct wire_reader {
    const uint8_t *data;
    size_t left;
    bool failed;
} wire_reader;

/* Unaligned, and borrowed from the message; NULL if it has fewer bytes left. */
const void *wire_view(wire_reader *reader, uint64_t bytes);
void wire_get(wire_reader *reader, void *out_data, size_t bytes);
uint32_t wire_get_u32(wire_reader *reader);
uint64_t wire_get_u64(wire_reader *reader);
/* A count of items, which fails unless the rest of the message has `least_bytes` for each. */
uint32_t wire_get_count(wire_reader *reader, size_t least_bytes);
/* Terminated, and borrowed from the message. */
const char *wire_get_text(wire_reader *reader);
/* Writes `error` only for a status other than TY_OK. */
ty_status wire_get_outcome(wire_reader *reader, ty_error *error);
/* Whether all of the message, and no more, was read. */
bool wire_is_spent(const wire_reader *reader);

#endif
