/* tensoryard bench: the time of a whole run, with its tensors already on the device. */
#include "cli/console.h"
#include "cli/job.h"

#include <stdlib.h>
#include <string.h>

enum { USUAL_RUNS = 20, USUAL_WARMUP = 3 };

/* Whether the name is that of a device with memory of its own; with NULL, any selected device. */
static bool is_accelerator(ty_context *context, const char *name) {
    for (uint32_t i = 0; i < ty_context_device_count(context); i++) {
        ty_device_info info = {.struct_size = sizeof info};
        if (ty_context_device(context, i, &info, NULL) == TY_OK && info.kind != TY_KIND_CPU &&
            (name == NULL ? info.selected != 0 : strcmp(info.name, name) == 0)) {
            return true;
        }
    }
    return false;
}

/* Fills `placed` with inputs on the first node's device, and outputs where they are computed. An
   entry stays NULL where the host is the right place. */
static ty_status create_placed(const job *task, const ty_plan *plan, ty_tensor **placed,
                               ty_error *error) {
    ty_plan_node first = {.struct_size = sizeof first};
    bool remote = ty_plan_get_node(plan, 0, &first, NULL) == TY_OK && first.device_count > 0 &&
                  is_accelerator(task->context, first.devices[0]);
    for (uint32_t i = 0; remote && i < task->input_count; i++) {
        const ty_tensor *input = task->inputs[i];
        if ((task->input_ports[i].flags & TY_PORT_DECIDES_SHAPE) == 0) {
            TY_TRY(ty_tensor_create_on(task->context, first.devices[0], ty_tensor_dtype(input),
                                       ty_tensor_rank(input), ty_tensor_shape(input), &placed[i],
                                       error));
            TY_TRY(
                ty_tensor_write(placed[i], ty_tensor_data(input), ty_tensor_bytes(input), error));
        }
    }
    ty_plan_output output = {.struct_size = sizeof output};
    for (uint32_t i = 0; ty_plan_get_output(plan, i, &output, NULL) == TY_OK; i++) {
        if (output.device != NULL && is_accelerator(task->context, output.device)) {
            TY_TRY(ty_tensor_create_on(task->context, output.device, output.dtype, output.rank,
                                       output.shape, &placed[task->input_count + i], error));
        }
    }
    return TY_OK;
}

/* Exchanges the job's tensors with those in `placed`: the inputs, and all the outputs. */
static void exchange(job *task, ty_tensor **placed) {
    for (uint32_t i = 0; i < task->input_count + task->output_count; i++) {
        bool is_input = i < task->input_count;
        ty_tensor **slot = is_input ? &task->inputs[i] : &task->outputs[i - task->input_count];
        if (!is_input || placed[i] != NULL) {
            ty_tensor *kept = *slot;
            *slot = placed[i];
            placed[i] = kept;
        }
    }
}

static ty_status prepare_on_devices(job *task, ty_error *error) {
    size_t count = (size_t)task->input_count + task->output_count;
    ty_tensor **placed = calloc(count + 1, sizeof *placed);
    if (placed == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory");
    }
    /* The prepare that follows gives the same warnings. */
    ty_log_level level = console_set_level(TY_LOG_ERROR);
    ty_call call = job_call(task);
    ty_plan *plan = NULL;
    ty_status status = ty_session_plan(task->session, &call, &plan, error);
    (void)console_set_level(level);
    if (status == TY_OK) {
        double start = clock_ms();
        status = create_placed(task, plan, placed, error);
        task->load_ms += clock_ms() - start;
    }
    ty_plan_release(plan);
    if (status == TY_OK) {
        exchange(task, placed);
        status = job_prepare(task, error);
        if (status != TY_OK) {
            exchange(task, placed);
        }
    }
    for (size_t i = 0; i < count; i++) {
        ty_tensor_release(placed[i]);
    }
    free(placed);
    return status;
}

static ty_status prepare(job *task, bool *out_on_host, ty_error *error) {
    *out_on_host = options_value(task->line, FLAG_HOST_TENSORS) != NULL ||
                   !is_accelerator(task->context, NULL);
    if (*out_on_host) {
        return job_prepare(task, error);
    }
    ty_status status = prepare_on_devices(task, error);
    if (status != TY_NO_PLAN && status != TY_OUT_OF_MEMORY && status != TY_OVER_LIMIT) {
        return status;
    }
    *out_on_host = true;
    TY_TRY(job_prepare(task, error));
    console_warn("the inputs and outputs do not fit on the devices, so the times include copying "
                 "them from and to the host");
    return TY_OK;
}

static int compare_times(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

static ty_status measure(job *task, uint32_t warmup, uint32_t runs, double *times,
                         ty_error *error) {
    ty_call call = job_call(task);
    for (uint32_t i = 0; i < warmup + runs; i++) {
        double start = clock_ms();
        TY_TRY(ty_session_call(task->session, &call, error));
        if (i >= warmup) {
            times[i - warmup] = clock_ms() - start;
        }
    }
    qsort(times, runs, sizeof *times, compare_times);
    return options_value(task->line, FLAG_TRACE) == NULL ? TY_OK : job_run_traced(task, error);
}

static void write_times(const job *task, const double *sorted, uint32_t runs, bool on_host,
                        answer *out) {
    double median = (sorted[(runs - 1) / 2] + sorted[runs / 2]) / 2;
    double p95 = sorted[((uint64_t)runs * 95 + 99) / 100 - 1];
    if (!out->json) {
        ty_writer_printf(&out->text,
                         "Median %.3f ms, 95th percentile %.3f ms, fastest %.3f ms, over %u runs; "
                         "loaded in %.1f ms\n",
                         median, p95, sorted[0], runs, task->load_ms);
        return;
    }
    ty_writer_printf(&out->text, "{");
    ty_writer_real_member(&out->text, "median_ms", median);
    ty_writer_real_member(&out->text, "p95_ms", p95);
    ty_writer_real_member(&out->text, "min_ms", sorted[0]);
    ty_writer_real_member(&out->text, "load_ms", task->load_ms);
    ty_writer_count_member(&out->text, "runs", runs);
    ty_writer_flag_member(&out->text, "host_tensors", on_host);
}

static ty_status bench_job(job *task, answer *out, ty_error *error) {
    uint32_t runs = USUAL_RUNS;
    uint32_t warmup = USUAL_WARMUP;
    bool on_host = false;
    TY_TRY(options_count(task->line, FLAG_RUNS, 1, &runs, error));
    TY_TRY(options_count(task->line, FLAG_WARMUP, 0, &warmup, error));
    TY_TRY(job_explain(task, prepare(task, &on_host, error), out));
    double *times = calloc(runs, sizeof *times);
    if (times == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory");
    }
    ty_status status = measure(task, warmup, runs, times, error);
    if (status == TY_OK) {
        write_times(task, times, runs, on_host, out);
        status = job_deliver(task, out, error);
    }
    free(times);
    return status;
}

ty_status command_bench(const command_line *line, answer *out, ty_error *error) {
    return job_perform(line, MISSING_MADE_UP, bench_job, out, error);
}
