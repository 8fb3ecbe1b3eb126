/* tensoryard run: one run, from files to files. */
#include "cli/console.h"
#include "cli/job.h"

static void write_used_devices(const job *task, ty_writer *text) {
    ty_plan *plan = ty_session_last_plan(task->session);
    const char *separator = " on ";
    ty_plan_device device = {.struct_size = sizeof device};
    for (uint32_t i = 0; ty_plan_get_device(plan, i, &device, NULL) == TY_OK; i++) {
        if (device.partitions > 0) {
            ty_writer_printf(text, "%s", separator);
            ty_writer_plain(text, device.name);
            separator = ", ";
        }
    }
    ty_plan_release(plan);
}

static ty_status run_job(job *task, answer *out, ty_error *error) {
    TY_TRY(job_explain(task, job_prepare(task, error), out));
    double start = clock_ms();
    TY_TRY(job_run_traced(task, error));
    double run_ms = clock_ms() - start;
    if (out->json) {
        ty_writer_printf(&out->text, "{");
        ty_writer_real_member(&out->text, "load_ms", task->load_ms);
        ty_writer_real_member(&out->text, "run_ms", run_ms);
    } else {
        ty_writer_printf(&out->text, "Loaded in %.1f ms, ran in %.3f ms", task->load_ms, run_ms);
        write_used_devices(task, &out->text);
        ty_writer_printf(&out->text, "\n");
    }
    return job_deliver(task, out, error);
}

ty_status command_run(const command_line *line, answer *out, ty_error *error) {
    return job_perform(line, MISSING_REFUSED, run_job, out, error);
}
