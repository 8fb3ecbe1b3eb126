/* The contracts of one device's extensions. Packing is checked with every case that asks for it. */
#include "rig.h"

#include <inttypes.h>
#include <string.h>
#include <tensoryard/interop.h>
#include <tensoryard/op_rules.h>
#include <tensoryard/system.h>

enum { BYTES = 1 << 18 };

/* UINT64_MAX if there is no such counter. */
static uint64_t counter(const ty_counters_extension *counters, ty_device *device,
                        const char *name) {
    ty_counter all[64] = {0};
    uint32_t count = counters->read(device, all, TY_COUNT(all));
    for (uint32_t i = 0; i < count && i < TY_COUNT(all); i++) {
        if (strncmp(all[i].name, name, sizeof all[i].name) == 0) {
            return all[i].value;
        }
    }
    return UINT64_MAX;
}

bool check_counters(subject *tested, finding *found) {
    ty_counters_extension counters;
    if (!ty_hosted_extension(tested->hosted, TY_EXTENSION_COUNTERS, &counters, sizeof counters)) {
        return finding_unsupported(found, "it has no counters extension");
    }
    ty_counter few[2] = {0};
    if (counters.read(tested->device, few, 1) != 1 || few[1].name[0] != '\0') {
        return finding_fail(found, REQUIRE_EXTENSIONS,
                            "with room for one counter, it must fill one");
    }
    uint64_t before = counter(&counters, tested->device, "bytes");
    rig self;
    rig_open(&self, tested, found, REQUIRE_EXTENSIONS, 1, BYTES);
    uint64_t during = counter(&counters, tested->device, "bytes");
    uint64_t streams = counter(&counters, tested->device, "streams");
    if (!rig_close(&self)) {
        return false;
    }
    uint64_t after = counter(&counters, tested->device, "bytes");
    uint64_t peak = counter(&counters, tested->device, "peak_bytes");
    if (before == UINT64_MAX || peak == UINT64_MAX || during < before + BYTES || after != before ||
        peak < during || streams != 1) {
        return finding_fail(found, REQUIRE_EXTENSIONS,
                            "before, with and after a buffer of %d bytes, \"bytes\" is %" PRId64
                            ", %" PRId64 " and %" PRId64 "; \"peak_bytes\" is %" PRId64
                            "; with one stream, \"streams\" is %" PRId64 " (-1: missing)",
                            BYTES, (int64_t)before, (int64_t)during, (int64_t)after, (int64_t)peak,
                            (int64_t)streams);
    }
    return true;
}

bool check_timestamps(subject *tested, finding *found) {
    const uint64_t slack = 100000000; /* between the device's clock and the host's */
    ty_timestamps_extension timestamps;
    if (!ty_hosted_extension(tested->hosted, TY_EXTENSION_TIMESTAMPS, &timestamps,
                             sizeof timestamps)) {
        return finding_unsupported(found, "it has no timestamps extension");
    }
    rig self;
    uint64_t start = ty_now();
    uint64_t begin = 0;
    uint64_t end = 0;
    if (rig_open(&self, tested, found, REQUIRE_EXTENSIONS, 1, BYTES) &&
        rig_call(&self, "enable", timestamps.enable(self.streams[0], 1, &self.error)) &&
        rig_copy(&self, 0, TY_COPY_TO_DEVICE, 0, 0, BYTES) && rig_sync(&self, 0) &&
        rig_call(&self, "read", timestamps.read(self.streams[0], 1, &begin, &end, &self.error)) &&
        (begin > end || begin + slack < start || end > ty_now() + slack)) {
        finding_fail(found, REQUIRE_EXTENSIONS,
                     "a copy between %" PRIu64 " and %" PRIu64 " ns is timed from %" PRIu64
                     " to %" PRIu64,
                     start, ty_now(), begin, end);
    }
    return rig_close(&self);
}

bool check_pinning(subject *tested, finding *found) {
    ty_pinning_extension pinning;
    if (!ty_hosted_extension(tested->hosted, TY_EXTENSION_PINNING, &pinning, sizeof pinning)) {
        return finding_unsupported(found, "it has no pinning extension");
    }
    rig self;
    if (rig_open(&self, tested, found, REQUIRE_EXTENSIONS, 1, BYTES) &&
        pinning.pin(tested->device, self.sent, (uint64_t)2 * RIG_BYTES, &self.error) != TY_OK) {
        finding_unsupported(found, "it could not pin: %s", self.error.message);
    }
    rig_copy(&self, 0, TY_COPY_TO_DEVICE, 4097, 3, BYTES - 3);
    rig_copy(&self, 0, TY_COPY_TO_HOST, 5, 3, BYTES - 3);
    rig_sync(&self, 0);
    if (rig_expect(&self, 5, 4097, BYTES - 3, "a copy from and to pinned memory")) {
        pinning.unpin(tested->device, self.sent);
    }
    return rig_close(&self);
}

/* The second half of a buffer, borrowed back by its address, must be the same memory. Streams are
   not checked, since only the native API could make one. */
bool check_interop(subject *tested, finding *found) {
    ty_interop_extension interop;
    int32_t ordinal = 0;
    if (!ty_hosted_extension(tested->hosted, TY_EXTENSION_INTEROP, &interop, sizeof interop) ||
        interop.identify(tested->hosted->plugin, tested->index, &ordinal) == 0) {
        return finding_unsupported(found, "the device shares nothing with its native API");
    }
    rig self;
    if (!rig_open(&self, tested, found, REQUIRE_EXTENSIONS, 1, (uint64_t)2 * BYTES)) {
        return rig_close(&self);
    }
    ty_buffer *own = self.buffer;
    ty_buffer *borrowed = NULL;
    uint64_t address = interop.address(tested->device, own) + BYTES;
    if (rig_call(&self, "borrow",
                 interop.borrow(tested->device, address, BYTES, &borrowed, &self.error))) {
        self.buffer = borrowed;
        rig_copy(&self, 0, TY_COPY_TO_DEVICE, 0, 0, BYTES);
        rig_sync(&self, 0);
        self.buffer = own;
    }
    if (rig_good(&self)) {
        interop.let_go(tested->device, borrowed);
    }
    rig_copy(&self, 0, TY_COPY_TO_HOST, 0, BYTES, BYTES);
    rig_sync(&self, 0);
    rig_expect(&self, 0, 0, BYTES, "what was written to borrowed memory");
    return rig_close(&self);
}

bool check_vendor_ops(subject *tested, finding *found) {
    ty_vendor_ops_extension table;
    if (!ty_hosted_extension(tested->hosted, TY_EXTENSION_VENDOR_OPS, &table, sizeof table)) {
        return finding_unsupported(found, "it defines no op");
    }
    for (uint32_t i = 0; i < table.op_count; i++) {
        ty_vendor_op op;
        ty_error error;
        if (ty_struct_take(&op, sizeof op, table.ops, table.op_stride, i, "ty_vendor_op", &error) !=
                TY_OK ||
            ty_vendor_op_check(&op, tested->hosted->api.name, &error) != TY_OK) {
            return finding_fail(found, REQUIRE_EXTENSIONS, "its op number %u: %s", i,
                                error.message);
        }
    }
    return true;
}
