/* The CUDA plugin on the mock driver, through the plugin ABI. */
#ifndef TENSORYARD_TESTS_CUDA_FIXTURE_H
#define TENSORYARD_TESTS_CUDA_FIXTURE_H

#include "mock_driver.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <tensoryard/op_rules.h>

enum { BUFFER_BYTES = 16 << 10 };
enum { FIXED, INPUT, OUTPUT, SPARE, BUFFERS };

typedef struct fixture {
    mock_state *mock;
    const ty_plugin_api *api;
    const ty_device_api *calls;
    ty_host host;
    int64_t virtual_devices, graphs, tuning;
    ty_plugin *plugin;
    uint32_t device_count;
    ty_device *device;
    ty_stream *stream;
    ty_buffer *buffers[BUFFERS];
    ty_executable *executable;
    ty_error error;
} fixture;

int set_up(void **state);
/* Every test ends with nothing alive, the thread's context restored, and no refused call. */
int tear_down(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

ty_status create(fixture *own);
/* Also makes the stream and the buffers. */
ty_status open_device(fixture *own);
uint64_t counter(const fixture *own, const char *name);

#endif
