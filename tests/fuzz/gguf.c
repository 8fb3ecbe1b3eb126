/* Reads the bytes as a GGUF model. Its tokenizer, if it loads, encodes a text and spells every
   token. Its network, if it is accepted, is run. */
#include "engine.h"
#include "fuzz.h"
#include "tokenizer.h"

#include <string.h>

static void check_tensors(const gguf *file, span contents) {
    for (const gguf_tensor *tensor = file->tensors; tensor < file->tensors + file->tensor_count;
         tensor++) {
        size_t offset = (size_t)(tensor->data - contents.data);
        fuzz_require(offset <= contents.length && tensor->bytes <= contents.length - offset,
                     "a tensor lies outside its file");
    }
}

static void encode(tokenizer *coder, span text, bool literal) {
    ty_error error = {0};
    buffer ids = {0};
    if (fuzz_passed(tokenizer_encode(coder, text, literal, &ids, &error), &error)) {
        const int32_t *items = (const void *)ids.data;
        for (size_t i = 0; i < ids.length / sizeof *items; i++) {
            fuzz_require(items[i] >= 0 && items[i] < coder->pieces.count, "an id is out of range");
        }
    }
    free(ids.data);
}

static void use_tokenizer(tokenizer *coder) {
    encode(coder, span_of(" ab  abc<s>caf\xc3\xa9's 1234\n\n\xe6\x97\xa5<u>\xf0\x9f\x99\x82 "),
           false);
    buffer spelt = {0};
    buffer text = {0};
    for (int32_t id = 0; id <= coder->pieces.count; id++) {
        tokenizer_decode(coder, id, &spelt);
    }
    for (int32_t id = 0; id < coder->pieces.count; id++) {
        buffer_add(&spelt, coder->pieces.words[id].data, coder->pieces.words[id].length);
    }
    (void)buffer_add_characters(&text, buffer_span(&spelt), true);
    encode(coder, buffer_span(&text), false);
    encode(coder, buffer_span(&text), true);
    free(spelt.data);
    free(text.data);
}

static void run_network(const architecture *model) {
    static ty_context *context;
    if (context == NULL) {
        context = fuzz_context((const char *[]){"core.devices", "cpu", "core.threads", "1", NULL});
    }
    ty_error error = {0};
    engine runner;
    /* What the file's checks let through must be a network that runs. */
    fuzz_require(engine_create(context, model, (capacity){4, 2}, &runner, &error) == TY_OK &&
                     engine_prefill(&runner, (int32_t[]){0, 0, 0}, 3, &error) == TY_OK,
                 error.message);
    engine_release(&runner);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* A copy of just that size, so that the sanitizer sees a read past its end. */
    char *copy = malloc(size + (size == 0));
    fuzz_require(copy != NULL, "no memory");
    memcpy(copy, data, size);
    span contents = {copy, size};
    ty_error error = {0};
    gguf file;
    if (fuzz_passed(gguf_parse(contents, &file, &error), &error)) {
        check_tensors(&file, contents);
        tokenizer coder;
        if (fuzz_passed(tokenizer_create(&file, MOST_WORDS, &coder, &error), &error)) {
            use_tokenizer(&coder);
        }
        tokenizer_release(&coder);
        architecture model;
        if (fuzz_passed(architecture_read(&file, &model, &error), &error)) {
            run_network(&model);
        }
        architecture_release(&model);
    }
    gguf_close(&file);
    free(copy);
    (void)fuzz_passed(gguf_open(fuzz_file(data, size), &file, &error), &error);
    gguf_close(&file);
    return 0;
}
