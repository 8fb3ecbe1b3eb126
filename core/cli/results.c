/* What becomes of a run's outputs. */
#include "cli/console.h"
#include "cli/files.h"
#include "cli/job.h"
#include "cli/npy.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <tensoryard/values.h>
#include <unistd.h>

enum { SHOWN_VALUES = 10, MOST_COUNTERS = 64 };

static ty_status bring_to_host(ty_tensor **tensor, ty_error *error) {
    if (ty_tensor_data(*tensor) != NULL) {
        return TY_OK;
    }
    ty_tensor *remote = *tensor;
    ty_tensor *local = NULL;
    TY_TRY(ty_tensor_create(ty_tensor_dtype(remote), ty_tensor_rank(remote),
                            ty_tensor_shape(remote), &local, error));
    ty_status status = ty_tensor_read(remote, ty_tensor_data(local), ty_tensor_bytes(local), error);
    *tensor = local;
    ty_tensor_release(remote);
    return status;
}

/* The first values, and where the largest is: for a classifier, its answer. */
static void preview(const ty_tensor *tensor, ty_writer *out) {
    ty_dtype dtype = ty_tensor_dtype(tensor) == TY_C64 ? TY_F32 : ty_tensor_dtype(tensor);
    uint32_t width = ty_dtype_lookup(dtype)->block_bytes;
    uint64_t count = ty_tensor_bytes(tensor) / width;
    uint64_t largest_index = 0;
    double largest = 0;
    const char *data = ty_tensor_data(tensor);
    for (uint64_t i = 0; i < count; i++) {
        ty_value value;
        ty_values_load(&value, dtype, data + i * width, 1, 1);
        if (ty_dtype_is_float(dtype) && (i == 0 || value.real > largest)) {
            largest = value.real;
            largest_index = i;
        }
        if (i >= SHOWN_VALUES) {
            continue;
        }
        ty_writer_printf(out, "%s", i == 0 ? "\n  " : " ");
        if (ty_dtype_is_float(dtype)) {
            ty_writer_printf(out, "%.4g", value.real);
        } else if (dtype == TY_U64) {
            ty_writer_printf(out, "%" PRIu64, value.bits);
        } else {
            ty_writer_printf(out, "%" PRId64, value.integer);
        }
    }
    ty_writer_printf(out, "%s\n", count > SHOWN_VALUES ? " ..." : "");
    if (count > 1 && ty_dtype_is_float(dtype) && ty_tensor_dtype(tensor) != TY_C64) {
        ty_writer_printf(out, "  largest: %.4g, at index %" PRIu64 "\n", largest, largest_index);
    }
}

/* `path` is NULL if it was not saved. */
static void describe_output(const job *task, uint32_t index, const char *path, bool matches,
                            ty_writer *out) {
    const ty_tensor *tensor = task->outputs[index];
    const char *dtype = ty_dtype_name(ty_tensor_dtype(tensor));
    ty_text shape = ty_shape_text(ty_tensor_rank(tensor), ty_tensor_shape(tensor));
    if (options_value(task->line, FLAG_JSON) != NULL) {
        ty_writer_item(out);
        ty_writer_text_member(out, "name", task->output_ports[index].name);
        ty_writer_text_member(out, "dtype", dtype);
        ty_writer_member(out, "shape");
        ty_writer_printf(out, "%s", shape.text);
        ty_writer_text_member(out, "file", path);
        if (task->expected[index] != NULL) {
            ty_writer_flag_member(out, "matches", matches);
        }
        ty_writer_printf(out, "}");
        return;
    }
    ty_writer_plain(out, task->output_ports[index].name);
    ty_writer_printf(out, ": %s %s", dtype, shape.text);
    if (task->expected[index] != NULL) {
        ty_writer_printf(out, ", %s", matches ? "as expected" : "not as expected");
    }
    if (path != NULL) {
        ty_writer_printf(out, ", saved as ");
        ty_writer_plain(out, path);
    }
    preview(tensor, out);
}

static uint32_t read_counters(ty_context *context, const char *name, ty_counter *counters) {
    for (uint32_t i = 0; i < ty_context_device_count(context); i++) {
        ty_device_info info = {.struct_size = sizeof info};
        if (ty_context_device(context, i, &info, NULL) == TY_OK && strcmp(info.name, name) == 0) {
            return ty_context_device_counters(context, i, counters, MOST_COUNTERS);
        }
    }
    return 0;
}

static void describe_counters(const job *task, const ty_plan_device *device, ty_writer *out) {
    ty_counter counters[MOST_COUNTERS];
    uint32_t count = read_counters(task->context, device->name, counters);
    ty_writer_item(out);
    ty_writer_text_member(out, "name", device->name);
    for (uint32_t i = 0; i < count; i++) {
        counters[i].name[sizeof counters[i].name - 1] = '\0';
        ty_writer_count_member(out, counters[i].name, counters[i].value);
    }
    if (count == 0) {
        /* Either it was never opened, or its plugin does not count. */
        const char *figure = device->peak_bytes == 0 && device->partitions == 0 ? "0" : "null";
        ty_writer_printf(out, ", \"peak_bytes\": %s, \"streams\": %s", figure, figure);
    }
    ty_writer_printf(out, "}");
}

static ty_status describe_plan(const job *task, ty_writer *out, ty_error *error) {
    ty_plan *plan = ty_session_last_plan(task->session);
    char *report = NULL;
    ty_status status = ty_plan_report(plan, TY_PLAN_JSON, &report, error);
    if (status == TY_OK) {
        ty_writer_list_member(out, "devices");
        ty_plan_device device = {.struct_size = sizeof device};
        for (uint32_t i = 0; ty_plan_get_device(plan, i, &device, NULL) == TY_OK; i++) {
            describe_counters(task, &device, out);
        }
        ty_writer_printf(out, "],\n \"plan\": %.*s", (int)strlen(report) - 1, report);
    }
    ty_text_release(report);
    ty_plan_release(plan);
    return status;
}

typedef struct output_path {
    char text[PATH_MAX + 32];
} output_path;

static output_path path_of(const char *folder, uint32_t index) {
    output_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/output_%u.npy", folder, index);
    return path;
}

/* All or none, so that a failure never mixes the outputs of two runs. */
static ty_status save_outputs(const job *task, const char *folder, ty_error *error) {
    ty_status status = TY_OK;
    files_hold();
    for (uint32_t i = 0; status == TY_OK && i < task->output_count; i++) {
        status = npy_write(path_of(folder, i).text, task->outputs[i], error);
    }
    TY_TRY(files_settle(status, error));
    output_path further = path_of(folder, task->output_count);
    if (access(further.text, F_OK) == 0) {
        console_warn("%s is left from another model: this one's outputs end at number %u",
                     further.text, task->output_count - 1);
    }
    return TY_OK;
}

ty_status job_deliver(job *task, answer *out, ty_error *error) {
    const char *folder = options_value(task->line, FLAG_OUTPUT_DIR);
    if (out->json) {
        TY_TRY(describe_plan(task, &out->text, error));
        ty_writer_list_member(&out->text, "outputs");
    }
    for (uint32_t i = 0; i < task->output_count; i++) {
        TY_TRY(bring_to_host(&task->outputs[i], error));
    }
    if (folder != NULL) {
        TY_TRY(save_outputs(task, folder, error));
    }
    ty_status verdict = TY_OK;
    for (uint32_t i = 0; i < task->output_count; i++) {
        bool matches = task->expected[i] == NULL ||
                       job_compare(task, i, verdict == TY_OK ? error : NULL) == TY_OK;
        verdict = matches ? verdict : STATUS_DIFFERENT;
        describe_output(task, i, folder == NULL ? NULL : path_of(folder, i).text, matches,
                        &out->text);
    }
    ty_writer_printf(&out->text, "%s", out->json ? "]}\n" : "");
    out->stands = true;
    return verdict;
}
