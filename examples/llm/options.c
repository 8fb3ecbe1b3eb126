#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 1 << 24 };

typedef enum flag_kind { SWITCH, TEXT, INTEGER, REAL, SETTING, SETTINGS_FILE } flag_kind;

/* What the program is asked to do. A flag belongs to some of these. */
enum { GENERATING = 1, MEASURING = 2, TIMING = 4, ANY_TASK = 7 };

#define FIELD(name) offsetof(options, name)

static const struct flag {
    const char *name;
    const char *value_name;
    const char *help;
    unsigned tasks;
    flag_kind kind;
    size_t field;
    double least;
    double most;
    const char *setting; /* the key that it is short for */
} flags[] = {
    {"--prompt", "TEXT", "continue this text", GENERATING, TEXT, .field = FIELD(prompt)},
    {"--prompt-file", "FILE", "continue the text in a file", GENERATING, TEXT,
     .field = FIELD(prompt_file)},
    {"--token-ids", "1,2,3", "continue these tokens", GENERATING, TEXT, .field = FIELD(token_ids)},
    {"--perplexity", "FILE", "measure the perplexity of a text", MEASURING, TEXT,
     .field = FIELD(perplexity)},
    {"--bench", NULL, "time prefill and decode", TIMING, SWITCH, .field = FIELD(bench)},
    {"--tokens", "N", "the most tokens to generate (128)", GENERATING | TIMING, INTEGER,
     FIELD(tokens), .most = MOST_TOKENS},
    {"--temperature", "T", "0 takes the likeliest token (0)", GENERATING | TIMING, REAL,
     FIELD(temperature), .most = 1000},
    {"--top-p", "P", "sample from the likeliest tokens that add up to P (0.95)",
     GENERATING | TIMING, REAL, FIELD(top_p), .most = 1},
    {"--seed", "N", "of the sampling (random)", GENERATING, INTEGER, FIELD(seed),
     .most = UINT32_MAX},
    {"--ignore-end", NULL, "go on past a token that ends the text", GENERATING, SWITCH,
     .field = FIELD(ignore_end)},
    {"--literal", NULL, "read control tokens in the prompt as plain text", GENERATING, SWITCH,
     .field = FIELD(literal)},
    {"--tokenize", NULL, "print the prompt's token ids, and stop", GENERATING, SWITCH,
     .field = FIELD(tokenize)},
    {"--logits", "FILE.npy", "save the last prompt token's logits", GENERATING, TEXT,
     .field = FIELD(logits)},
    {"--context", "N", "tokens in the cache (as needed; 512 for --perplexity)", ANY_TASK, INTEGER,
     FIELD(context), 1, .most = MOST_TOKENS},
    {"--batch", "N", "the most tokens in one run (512)", ANY_TASK, INTEGER, FIELD(batch), 1,
     .most = MOST_TOKENS},
    {"--chunks", "N", "the most contexts that --perplexity reads (all)", MEASURING, INTEGER,
     FIELD(chunks), 1, .most = INT32_MAX},
    {"--prefill", "N", "tokens in --bench's prompt (512)", TIMING, INTEGER, FIELD(prefill),
     .most = MOST_TOKENS},
    {"--runs", "N", "timed repetitions of --bench (5)", TIMING, INTEGER, FIELD(runs), 1,
     .most = MOST_RUNS},
    {"--warmup", "SECONDS", "of untimed work before those (1)", TIMING, REAL, FIELD(warmup),
     .most = 600},
    {"--trace", "FILE", "save one more run of each of --bench's steps as a Chrome trace", TIMING,
     TEXT, .field = FIELD(trace)},
    {"--dry-run", NULL, "print the whole plan, and load nothing", ANY_TASK, SWITCH,
     .field = FIELD(dry_run)},
    {"--devices", "LIST", "auto, or devices in order of preference: cuda:0,cpu:0", ANY_TASK,
     SETTING, .setting = "core.devices"},
    {"--threads", "N", "CPU threads", ANY_TASK, SETTING, .setting = "core.threads"},
    {"--precision", "TYPE", "compute f32 tensors in f32, f16 or bf16", ANY_TASK, SETTING,
     .setting = "plan.precision"},
    {"--set", "SECTION.KEY=VALUE", "any setting; may be repeated", ANY_TASK, .kind = SETTING},
    {"--config", "FILE", "an INI file, read after the machine's", ANY_TASK, .kind = SETTINGS_FILE},
    {"--json", NULL, "print one JSON document", ANY_TASK, SWITCH, .field = FIELD(json)},
    {"--verbose", NULL, "also print what the library logs", ANY_TASK, SWITCH,
     .field = FIELD(verbose)},
    {"--help", NULL, "print this text", ANY_TASK, SWITCH, .field = FIELD(help)},
    {"--version", NULL, "print the version", ANY_TASK, SWITCH, .field = FIELD(version)},
};

/* A flag as it was typed; with no `flag`, the argument is not one. */
typedef struct given_flag {
    const struct flag *flag;
    const char *value;
} given_flag;

/* Takes the argument at `*position`, and its value after "=" or in the next one. */
static ty_status next_flag(int count, char **arguments, int *position, given_flag *out_given,
                           ty_error *error) {
    const char *argument = arguments[(*position)++];
    *out_given = (given_flag){NULL, argument};
    if (argument[0] != '-') {
        return TY_OK;
    }
    argument = strcmp(argument, "-h") == 0 ? "--help" : argument;
    span name = {argument, strcspn(argument, "=")};
    const struct flag *flag = flags;
    while (flag < flags + COUNT(flags) && !span_is(name, flag->name)) {
        flag++;
    }
    if (flag == flags + COUNT(flags)) {
        return fail(error, TY_INVALID_ARGUMENT, "unknown option %.*s; see --help",
                    SPAN_SHOWN(name));
    }
    const char *value = argument[name.length] == '=' ? argument + name.length + 1 : NULL;
    if (flag->kind == SWITCH && value != NULL) {
        return fail(error, TY_INVALID_ARGUMENT, "%s takes no value", flag->name);
    }
    if (flag->kind != SWITCH && value == NULL && *position == count) {
        return fail(error, TY_INVALID_ARGUMENT, "%s needs a value: %s %s", flag->name, flag->name,
                    flag->value_name);
    }
    value = flag->kind == SWITCH ? "" : value != NULL ? value : arguments[(*position)++];
    *out_given = (given_flag){flag, value};
    return TY_OK;
}

static ty_status store_number(given_flag given, void *field, ty_error *error) {
    const struct flag *flag = given.flag;
    char *end = NULL;
    double number =
        flag->kind == INTEGER ? (double)strtoll(given.value, &end, 10) : strtod(given.value, &end);
    if (end == given.value || *end != '\0' || !(number >= flag->least && number <= flag->most)) {
        return fail(error, TY_INVALID_ARGUMENT, "%s: \"%s\" is not a %snumber from %.0f to %.0f",
                    flag->name, given.value, flag->kind == INTEGER ? "whole " : "", flag->least,
                    flag->most);
    }
    if (flag->kind == INTEGER) {
        *(int64_t *)field = (int64_t)number;
    } else {
        *(double *)field = number;
    }
    return TY_OK;
}

static ty_status store(given_flag given, options *chosen, ty_error *error) {
    if (given.flag == NULL) {
        if (chosen->model != NULL) {
            return fail(error, TY_INVALID_ARGUMENT, "unexpected argument \"%s\"; see --help",
                        given.value);
        }
        chosen->model = given.value;
        return TY_OK;
    }
    void *field = (char *)chosen + given.flag->field;
    if (given.flag->kind == SWITCH) {
        *(bool *)field = true;
    } else if (given.flag->kind == TEXT) {
        *(const char **)field = given.value;
    } else if (given.flag->kind == INTEGER || given.flag->kind == REAL) {
        return store_number(given, field, error);
    }
    return TY_OK;
}

static ty_status apply_setting(given_flag given, ty_config *config, ty_error *error) {
    if (given.flag->kind == SETTINGS_FILE) {
        return ty_config_load_file(config, given.value, error);
    }
    if (given.flag->setting != NULL) {
        return ty_config_set(config, given.flag->setting, given.value, error);
    }
    char key[256];
    size_t length = strcspn(given.value, "=");
    if (given.value[length] != '=' || length >= sizeof key) {
        return fail(error, TY_INVALID_ARGUMENT, "\"%s\" is not SECTION.KEY=VALUE", given.value);
    }
    (void)snprintf(key, sizeof key, "%.*s", (int)length, given.value);
    return ty_config_set(config, key, given.value + length + 1, error);
}

/* Applies the flags of one kind, and checks that all suit the task. */
static ty_status configure(int count, char **arguments, flag_kind kind, options *chosen,
                           ty_error *error) {
    unsigned task = chosen->bench ? TIMING : chosen->perplexity != NULL ? MEASURING : GENERATING;
    for (int position = 0; position < count;) {
        given_flag given;
        TRY(next_flag(count, arguments, &position, &given, error));
        if (given.flag != NULL && (given.flag->tasks & task) == 0) {
            return fail(error, TY_INVALID_ARGUMENT, "%s does not go with %s", given.flag->name,
                        task == TIMING      ? "--bench"
                        : task == MEASURING ? "--perplexity"
                                            : "a prompt");
        }
        if (given.flag != NULL && given.flag->kind == kind) {
            TRY(failure_about(apply_setting(given, chosen->config, error), given.flag->name,
                              error));
        }
    }
    return TY_OK;
}

ty_status options_parse(int count, char **arguments, options *out_options, ty_error *error) {
    *out_options = (options){.tokens = UNSET,
                             .context = UNSET,
                             .batch = 512,
                             .seed = UNSET,
                             .chunks = INT32_MAX,
                             .prefill = 512,
                             .runs = 5,
                             .warmup = 1,
                             .top_p = 0.95};
    ty_status first_failure = TY_OK;
    for (int position = 0; position < count;) {
        ty_error later;
        ty_error *report = first_failure == TY_OK ? error : &later;
        given_flag given;
        ty_status status = next_flag(count, arguments, &position, &given, report);
        status = status == TY_OK ? store(given, out_options, report) : status;
        first_failure = first_failure == TY_OK ? status : first_failure;
    }
    TRY(first_failure);
    int tasks = (out_options->prompt != NULL) + (out_options->prompt_file != NULL) +
                (out_options->token_ids != NULL) + (out_options->perplexity != NULL) +
                out_options->bench;
    if (out_options->model == NULL || tasks != 1) {
        return fail(error, TY_INVALID_ARGUMENT,
                    "give a model, and one of --prompt, --prompt-file, --token-ids, --perplexity "
                    "and --bench; see --help");
    }
    TRY(ty_config_create(&out_options->config, error));
    TRY(ty_config_load_machine(out_options->config, error));
    TRY(configure(count, arguments, SETTINGS_FILE, out_options, error));
    return configure(count, arguments, SETTING, out_options, error);
}

void options_describe(buffer *text) {
    buffer_printf(text, "Usage: tensoryard-llm MODEL.gguf (--prompt TEXT | --token-ids 1,2,3 |\n"
                        "                      --perplexity FILE | --bench) [OPTION]...\n"
                        "Runs a llama, qwen2 or qwen3 language model.\n\nOptions:\n");
    for (const struct flag *flag = flags; flag < flags + COUNT(flags); flag++) {
        buffer_printf(text, "  %s %-*s %s\n", flag->name, 23 - (int)strlen(flag->name),
                      flag->value_name != NULL ? flag->value_name : "", flag->help);
    }
    buffer_printf(text, "\nExit status: 0 done; 1 no plan fits, or the run failed; 2 bad usage, "
                        "setting or file;\n3 not implemented; 130 interrupted.\n");
}
