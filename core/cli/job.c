#include "cli/job.h"

#include "cli/console.h"
#include "cli/files.h"

#include <stdlib.h>
#include <tensoryard/onnx.h>

static ty_status read_ports(job *task, ty_error *error) {
    uint32_t input_count = ty_model_input_count(task->model, 0);
    uint32_t output_count = ty_model_output_count(task->model, 0);
    task->input_ports = calloc((size_t)input_count + 1, sizeof *task->input_ports);
    task->output_ports = calloc((size_t)output_count + 1, sizeof *task->output_ports);
    task->inputs = calloc((size_t)input_count + 1, sizeof *task->inputs);
    task->outputs = calloc((size_t)output_count + 1, sizeof *task->outputs);
    task->expected = calloc((size_t)output_count + 1, sizeof *task->expected);
    if (task->input_ports == NULL || task->output_ports == NULL || task->inputs == NULL ||
        task->outputs == NULL || task->expected == NULL) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory");
    }
    task->input_count = input_count;
    task->output_count = output_count;
    for (uint32_t i = 0; i < input_count; i++) {
        task->input_ports[i].struct_size = sizeof(ty_port);
        TY_TRY(ty_model_input(task->model, 0, i, &task->input_ports[i], error));
    }
    for (uint32_t i = 0; i < output_count; i++) {
        task->output_ports[i].struct_size = sizeof(ty_port);
        TY_TRY(ty_model_output(task->model, 0, i, &task->output_ports[i], error));
    }
    return TY_OK;
}

static ty_status open_job(job *task, missing_input missing, ty_error *error) {
    const command_line *line = task->line;
    if (line->model == NULL) {
        return ty_fail(error, TY_INVALID_ARGUMENT, "this command needs a MODEL; see --help");
    }
    TY_TRY(options_tolerance(line, FLAG_RTOL, &task->relative_tolerance, error));
    TY_TRY(options_tolerance(line, FLAG_ATOL, &task->absolute_tolerance, error));
    double start = clock_ms();
    TY_TRY(options_context(line, false, &task->context, error));
    TY_TRY(ty_onnx_load_with(line->model, task->context, &task->model, error));
    TY_TRY(ty_session_create(task->context, task->model, NULL, &task->session, error));
    task->load_ms = clock_ms() - start;
    TY_TRY(ty_session_set_progress(task->session, console_progress, NULL, error));
    TY_TRY(read_ports(task, error));
    TY_TRY(job_gather_tensors(task, missing, error));
    const char *folder = options_value(line, FLAG_OUTPUT_DIR);
    return folder == NULL ? TY_OK : folder_create(folder, error);
}

static void release_tensors(ty_tensor **tensors, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        ty_tensor_release(tensors[i]);
    }
    free(tensors);
}

ty_status job_perform(const command_line *line, missing_input missing,
                      ty_status (*work)(job *task, answer *out, ty_error *error), answer *out,
                      ty_error *error) {
    job task = {.line = line, .relative_tolerance = -1, .absolute_tolerance = 1e-5};
    ty_status status = open_job(&task, missing, error);
    if (status == TY_OK) {
        status = work(&task, out, error);
    }
    ty_session_release(task.session);
    release_tensors(task.inputs, task.input_count);
    release_tensors(task.outputs, task.output_count);
    release_tensors(task.expected, task.output_count);
    free(task.input_ports);
    free(task.output_ports);
    ty_model_release(task.model);
    ty_context_release(task.context);
    return status;
}

ty_call job_call(const job *task) {
    return (ty_call){.struct_size = sizeof(ty_call),
                     .input_count = task->input_count,
                     .output_count = task->output_count,
                     .inputs = task->inputs,
                     .outputs = task->outputs};
}

ty_status job_prepare(job *task, ty_error *error) {
    ty_call call = job_call(task);
    double start = clock_ms();
    ty_status status = ty_session_prepare(task->session, &call, error);
    task->load_ms += clock_ms() - start;
    console_end_progress();
    return status;
}

ty_status job_explain(const job *task, ty_status status, answer *out) {
    ty_plan *plan = status == TY_NO_PLAN && out->json ? ty_session_last_plan(task->session) : NULL;
    char *report = NULL;
    if (plan != NULL && ty_plan_report(plan, TY_PLAN_JSON, &report, NULL) == TY_OK) {
        ty_writer_printf(&out->text, "{\"devices\": [], \"plan\": %s}\n", report);
        out->stands = true;
    }
    ty_text_release(report);
    ty_plan_release(plan);
    return status;
}

ty_status job_run_traced(job *task, ty_error *error) {
    const char *path = options_value(task->line, FLAG_TRACE);
    ty_call call = job_call(task);
    if (path == NULL) {
        return ty_session_call(task->session, &call, error);
    }
    char *trace = NULL;
    TY_TRY(ty_session_trace_begin(task->session, error));
    TY_TRY(ty_session_call(task->session, &call, error));
    TY_TRY(ty_session_trace_end(task->session, &trace, error));
    ty_status status = file_write_text(path, trace, error);
    ty_text_release(trace);
    return status;
}
