/* Fills in the placeholders of a kernel's template (see plugins/gpu/kernels/nvidia/prelude.cuh). */
#include "ptx.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_OPERANDS = 1 + GPU_VECTOR };

/* Reads the operands of a placeholder, and returns what follows its semicolon. */
static const char *read_operands(const char *text, ptx_name operands[MOST_OPERANDS]) {
    for (int count = 0; count < MOST_OPERANDS && *text != ';'; count++) {
        text += strspn(text, ", ");
        size_t length = strcspn(text, ",;");
        memcpy(operands[count].text, text, length < sizeof(ptx_name) ? length : 0);
        text += length;
    }
    return text + 1;
}

static bool is_word(const char *word, size_t length, const char *name) {
    return length == strlen(name) && memcmp(word, name, length) == 0;
}

/* `word` follows a "$$". Returns where the template goes on. */
static const char *fill(ptx_writer *writer, const gpu_kernel *kernel, int architecture,
                        const char *word) {
    if (strncmp(word, "half", 4) == 0) {
        const char *type = ty_dtype_text(kernel->constants[GPU_TYPE_0]);
        ptx_append(writer->text, type, type + strlen(type));
        return word + 4;
    }
    if (strncmp(word, "hopper ", 7) == 0) {
        return architecture >= 90 ? word + 7 : strchr(word, ';') + 1;
    }
    if (strncmp(word, "turing ", 7) == 0 || strncmp(word, "ampere ", 7) == 0) {
        return (word[0] == 'a') == (architecture >= 80) ? word + 7 : strchr(word, '\n');
    }
    size_t length = strcspn(word, " ;");
    ptx_name operands[MOST_OPERANDS] = {0};
    const char *rest = read_operands(word + length, operands);
    int group = (int)strtol(operands[0].text, NULL, 10);
    if (is_word(word, length, "constant")) {
        ptx_line(writer->text, "mov.u32 %s, %u;", operands[0].text,
                 kernel->constants[strtol(operands[1].text, NULL, 10)]);
    } else if (is_word(word, length, "await") && architecture >= 90) {
        ptx_line(writer->text, "griddepcontrol.wait;");
        ptx_line(writer->text, "griddepcontrol.launch_dependents;");
    } else if (is_word(word, length, "prefetch") && kernel->program.length > 0) {
        ptx_prefetch(writer, operands);
    } else if (is_word(word, length, "load") && group < kernel->program.groups) {
        ptx_load(writer, group, operands + 1);
    } else if (is_word(word, length, "store") && group < kernel->program.groups) {
        ptx_store(writer, group, operands + 1);
    }
    return rest;
}

static void write_entry(ptx_writer *writer, const gpu_kernel *kernel, int architecture,
                        ptx_span entry) {
    const char *rest = strstr(entry.begin, "\n{\n") + 3;
    ptx_append(writer->text, entry.begin, rest);
    ptx_declare(writer);
    for (;;) {
        const char *mark = memmem(rest, (size_t)(entry.end - rest), "$$", 2);
        ptx_append(writer->text, rest, mark != NULL ? mark : entry.end);
        if (mark == NULL) {
            return;
        }
        rest = fill(writer, kernel, architecture, mark + 2);
    }
}

ty_status ptx_specialise(const gpu_kernel *kernel, int architecture, ptx_text *out_text,
                         ty_error *error) {
    ptx_template template;
    if (!ptx_find_template(kernel->name, &template)) {
        return ty_fail(error, TY_INTERNAL, "there is no kernel named %s", kernel->name);
    }
    ptx_text entry = {0};
    ptx_writer writer = {.text = &entry, .program = &kernel->program, .kernel = kernel->name};
    write_entry(&writer, kernel, architecture, template.entry);

    /* The version of CUDA 12.3, so that a plugin built with a newer toolkit runs on that driver. */
    ptx_text text = {.failed = entry.failed};
    ptx_line(&text, ".version 8.3");
    ptx_line(&text, ".target sm_%d%s",
             architecture >= 90   ? 90
             : architecture >= 80 ? 80
                                  : 75,
             template.architecture == 90 ? "a" : "");
    ptx_line(&text, ".address_size 64");
    ptx_append(&text, template.declarations.begin, template.declarations.end);
    if (writer.calls_library) {
        ptx_append_library(&text);
    }
    if (!entry.failed) {
        ptx_append(&text, entry.data, entry.data + entry.length);
    }
    free(entry.data);
    if (text.failed) {
        free(text.data);
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for the code of %s",
                       kernel->name);
    }
    *out_text = text;
    return TY_OK;
}
