#include "shader_code.h"

static const uint32_t attention[] =
#include "attention.inc"
    ;
static const uint32_t elementwise[] =
#include "elementwise.inc"
    ;
static const uint32_t fft[] =
#include "fft.inc"
    ;
static const uint32_t gather[] =
#include "gather.inc"
    ;
static const uint32_t line[] =
#include "line.inc"
    ;
static const uint32_t normalise[] =
#include "normalise.inc"
    ;
static const uint32_t product[] =
#include "product.inc"
    ;
static const uint32_t product_blocks[] =
#include "product_blocks.inc"
    ;
static const uint32_t product_integers[] =
#include "product_integers.inc"
    ;
static const uint32_t reduce[] =
#include "reduce.inc"
    ;
static const uint32_t transpose[] =
#include "transpose.inc"
    ;
static const uint32_t window[] =
#include "window.inc"
    ;
static const uint32_t attention_decode[] =
#include "attention_decode.inc"
    ;
static const uint32_t attention_merge[] =
#include "attention_merge.inc"
    ;
static const uint32_t attention_step[] =
#include "attention_step.inc"
    ;
static const uint32_t expand[] =
#include "expand.inc"
    ;
static const uint32_t matvec[] =
#include "matvec.inc"
    ;
static const uint32_t matvec_packed[] =
#include "matvec_packed.inc"
    ;
static const uint32_t rotary[] =
#include "rotary.inc"
    ;
#if WITH_INTEGER_DOTS
static const uint32_t matvec_dots[] =
#include "matvec_dots.inc"
    ;
#endif
#if WITH_KHR_MATRICES
static const uint32_t attention_khr[] =
#include "attention_khr.inc"
    ;
static const uint32_t product_blocks_khr[] =
#include "product_blocks_khr.inc"
    ;
static const uint32_t product_khr[] =
#include "product_khr.inc"
    ;
#endif
#if WITH_NV2_MATRICES
static const uint32_t attention_nv2[] =
#include "attention_nv2.inc"
    ;
static const uint32_t product_nv2[] =
#include "product_nv2.inc"
    ;
#endif

#define CODE(name)                                                                                 \
    { #name, (name), sizeof(name) }

const vk_shader_code vk_shader_codes[SHADER_COUNT] = {
    [SHADER_ATTENTION] = CODE(attention),
    [SHADER_ELEMENTWISE] = CODE(elementwise),
    [SHADER_FFT] = CODE(fft),
    [SHADER_GATHER] = CODE(gather),
    [SHADER_LINE] = CODE(line),
    [SHADER_NORMALISE] = CODE(normalise),
    [SHADER_PRODUCT] = CODE(product),
    [SHADER_PRODUCT_BLOCKS] = CODE(product_blocks),
    [SHADER_PRODUCT_INTEGERS] = CODE(product_integers),
    [SHADER_REDUCE] = CODE(reduce),
    [SHADER_TRANSPOSE] = CODE(transpose),
    [SHADER_WINDOW] = CODE(window),
    [SHADER_ATTENTION_DECODE] = CODE(attention_decode),
    [SHADER_ATTENTION_MERGE] = CODE(attention_merge),
    [SHADER_ATTENTION_STEP] = CODE(attention_step),
    [SHADER_EXPAND] = CODE(expand),
    [SHADER_MATVEC] = CODE(matvec),
    [SHADER_MATVEC_PACKED] = CODE(matvec_packed),
    [SHADER_ROTARY] = CODE(rotary),
#if WITH_INTEGER_DOTS
    [SHADER_MATVEC_DOTS] = CODE(matvec_dots),
#endif
#if WITH_KHR_MATRICES
    [SHADER_ATTENTION_KHR] = CODE(attention_khr),
    [SHADER_PRODUCT_BLOCKS_KHR] = CODE(product_blocks_khr),
    [SHADER_PRODUCT_KHR] = CODE(product_khr),
#endif
#if WITH_NV2_MATRICES
    [SHADER_ATTENTION_NV2] = CODE(attention_nv2),
    [SHADER_PRODUCT_NV2] = CODE(product_nv2),
#endif
};
