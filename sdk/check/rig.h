/* Buffers, streams and copies for the contracts of an open device. After a failure, which is
   recorded in the finding, every call does nothing and returns false. */
#ifndef TY_CHECK_RIG_H
#define TY_CHECK_RIG_H

#include "check.h"

enum { RIG_STREAMS = 16, RIG_BYTES = 4 << 20 };

typedef struct rig {
    subject *tested;
    finding *found;
    requirement broken; /* by a call that fails */
    ty_buffer *buffer;
    ty_stream *streams[RIG_STREAMS];
    uint64_t tickets[RIG_STREAMS]; /* the last of each */
    uint32_t stream_count;
    /* Page-aligned host memory, RIG_BYTES each: bytes with no short period, and zeros. */
    uint8_t *sent;
    uint8_t *received;
    ty_error error;
} rig;

/* The subject's own stream is released first, so that all the streams that it has are free. */
bool rig_open(rig *self, subject *tested, finding *found, requirement broken, uint32_t streams,
              uint64_t buffer_bytes);
/* Returns whether nothing has failed. */
bool rig_close(rig *self);

bool rig_good(const rig *self);
bool rig_call(rig *self, const char *call, ty_status status);
/* Copies from sent + `host`, or to received + `host`. */
bool rig_copy(rig *self, uint32_t stream, uint32_t direction, size_t host, uint64_t device,
              uint64_t bytes);
bool rig_sync(rig *self, uint32_t stream);
/* The bytes at received + `received` must be those at sent + `sent`. */
bool rig_expect(rig *self, size_t received, size_t sent, size_t bytes, const char *what);

/* The largest buffer, up to `most`, that the device's description promises with room to spare. */
uint64_t rig_promised_bytes(const subject *tested, uint64_t most);

bool check_counters(subject *tested, finding *found);
bool check_timestamps(subject *tested, finding *found);
bool check_pinning(subject *tested, finding *found);
bool check_peers(subject *tested, finding *found);
bool check_exchange(subject *tested, finding *found);
bool check_interop(subject *tested, finding *found);
bool check_vendor_ops(subject *tested, finding *found);

#endif
