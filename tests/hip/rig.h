/* The HIP plugin on the mock runtime, driven through the plugin ABI. */
#ifndef TENSORYARD_TESTS_HIP_RIG_H
#define TENSORYARD_TESTS_HIP_RIG_H

#include "mock_runtime.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <tensoryard/op_rules.h>

enum { RIG_BUFFERS = 8, RIG_BUFFER_BYTES = 32 << 10, RIG_MOST_NODES = 4 };

typedef struct hip_rig {
    /* Options, which a test may change before it starts the plugin. */
    const char *runtime;
    bool graphs, matrix_units;

    const ty_plugin_api *api;
    const ty_device_api *calls;
    ty_host host;
    char warning[512]; /* the last one */
    ty_error error;
    ty_plugin *plugin;
    uint32_t device_count;
    ty_device *device;
    ty_stream *stream;
    ty_executable *executable;
    uint64_t ticket;
    /* A node's tensor i is in slot i, which is given buffer i. */
    ty_buffer *buffers[RIG_BUFFERS];
} hip_rig;

extern hip_rig rig;

int rig_set_up(void **state);
/* Asserts that nothing is left alive, that no call was misused, and that the thread's device and
   last error are as they were. */
int rig_tear_down(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)

ty_status rig_start(void);
/* Starts the plugin, opens its last device, and makes the stream and the buffers. */
ty_status rig_open(void);
/* Releases whatever exists, and may be followed by another start. */
void rig_stop(void);
ty_status rig_prepare(const ty_draft *nodes, uint32_t count);
/* Submits with one scalar, and does not wait. */
ty_status rig_submit(int64_t scalar);
ty_status rig_wait(void);
/* The mock's device memory can be read and written in place. */
void *rig_memory(int buffer);
ty_operand rig_operand(uint32_t tensor, ty_dtype dtype, int64_t rows, int64_t columns);
uint64_t rig_counter(const char *name);
void rig_assert_mentions(const char *text, const char *part);

#endif
