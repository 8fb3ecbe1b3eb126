/* tensoryard-llm: runs a language model from a GGUF file on whatever devices there are. */
#include "console.h"
#include "job.h"

#include <stdlib.h>

static ty_status perform(job *task, int count, char **arguments, ty_error *error) {
    options *chosen = &task->chosen;
    ty_status status = options_parse(count, arguments, chosen, error);
    if (chosen->help) {
        chosen->json = false;
        options_describe(&task->answer);
        return TY_OK;
    }
    if (chosen->version) {
        buffer_printf(&task->members, ", \"version\": \"%s\"", ty_version());
        buffer_printf(&task->answer, "tensoryard-llm %s\n", ty_version());
        return TY_OK;
    }
    TRY(status);
    TRY(job_open(task, error));
    if (chosen->bench) {
        return job_bench(task, error);
    }
    return chosen->perplexity != NULL ? job_perplexity(task, error) : job_generate(task, error);
}

static int exit_status(ty_status status) {
    if (signals_caught() != 0) {
        return EXIT_SIGNAL_BASE + signals_caught();
    }
    switch (status) {
    case TY_OK:
        return 0;
    case TY_INVALID_ARGUMENT:
    case TY_INVALID_FILE:
    case TY_NOT_FOUND:
    case TY_IO_ERROR:
        return 2;
    case TY_UNSUPPORTED:
        return 3;
    default:
        return 1;
    }
}

/* In JSON, a failure takes the place of the answer. */
static ty_status print_answer(job *task, const ty_error *failure, ty_error *error) {
    buffer *answer = &task->answer;
    TRY(buffer_status(&task->members, error));
    if (task->chosen.json && failure != NULL) {
        answer->length = 0;
        buffer_printf(answer, "{\"error\": ");
        buffer_add_json(answer, span_of(failure->message));
        buffer_printf(answer, ", \"exit_status\": %d}\n", exit_status(failure->status));
    } else if (task->chosen.json) {
        span members = span_after(buffer_span(&task->members), 2);
        answer->length = 0;
        buffer_printf(answer, "{%.*s}\n", (int)members.length, members.data);
    }
    TRY(buffer_status(answer, error));
    return console_print(buffer_span(answer), error);
}

int main(int argc, char **argv) {
    signals_install();
    job task = {0};
    ty_error error = {0};
    ty_status status = perform(&task, argc > 0 ? argc - 1 : 0, argv + 1, &error);
    ty_error later;
    ty_status printed =
        status == TY_OK ? print_answer(&task, NULL, &error) : print_answer(&task, &error, &later);
    status = status == TY_OK ? printed : status;
    if (status != TY_OK) {
        console_log(TY_LOG_ERROR, error.message);
    }
    job_close(&task);
    return exit_status(status);
}
