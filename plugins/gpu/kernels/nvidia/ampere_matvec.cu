/* Products of few rows and packed quantised weights, for compute capability 8.0 and later. */
#include "../matvec.cuh"
#include "digit_product.cuh"

/* Rows times packed weights in f16. The weights are mma.sync's left operand, so eight rows cost no
   more arithmetic than one. */
struct half_product {
    uint32_t *memory;
    int32_t rows, vectors;
    float sums[2][4] = {};

    METHOD half_product(unsigned char *memory, int32_t rows, int32_t vectors)
        : memory(reinterpret_cast<uint32_t *>(memory)), rows(rows), vectors(vectors) {
    }

    /* A row is four planes: plane p has pair p of each vector, which is what lanes p mod 4 need. */
    METHOD uint32_t *plane(int32_t row, int pair) const {
        return memory + (row * 4 + pair) * (vectors + 4);
    }

    METHOD void keep(int32_t row, int32_t index, const vector<float> &values) const {
        UNROLL for (int pair = 0; pair < 4 && index < vectors; pair++) {
            asm("cvt.rn.f16x2.f32 %0, %1, %2;"
                : "=r"(plane(row, pair)[index])
                : "f"(values.at[2 * pair + 1]), "f"(values.at[2 * pair]));
        }
    }

    METHOD void multiply(const weight_unit &unit, int32_t within) {
        int lane = threadIdx.x % GPU_LANES;
        const uint4 *left =
            reinterpret_cast<const uint4 *>(plane(min(lane / 4, rows - 1), lane % 4)) +
            within * unit_quarters() * 2;
        UNROLL for (int quarter = 0; quarter < MOST_QUARTERS; quarter++) {
            if (quarter < unit_quarters()) {
                uint32_t weights[QUARTER_STEPS][4];
                unit.expand(quarter, weights);
                UNROLL for (int half = 0; half < 2; half++) {
                    uint4 pairs = left[quarter * 2 + half];
                    multiply_f16(sums[0], weights[2 * half], pairs.x, pairs.y);
                    multiply_f16(sums[1], weights[2 * half + 1], pairs.z, pairs.w);
                }
            }
        }
    }

    static METHOD void multiply_f16(float (&into)[4], const uint32_t (&weights)[4], uint32_t low,
                                    uint32_t high) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, "
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(into[0]), "+f"(into[1]), "+f"(into[2]), "+f"(into[3])
            : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(low),
              "r"(high));
    }

    METHOD void flush(float *slot) {
        int lane = threadIdx.x % GPU_LANES;
        UNROLL for (int item = 0; item < 4; item++) {
            int row = lane % 4 * 2 + item % 2;
            if (row < rows) {
                slot[row * GPU_TILE_COLUMNS + lane / 4 + item / 2 * 8] +=
                    sums[0][item] + sums[1][item];
            }
            sums[0][item] = 0;
            sums[1][item] = 0;
        }
    }
};

/* The matrix-vector product of matvec.cuh. Packed weights are constants, so the ring fills while
   the kernel before still runs. */
template <class Product> struct tile_matvec : matvec_block<GPU_TILE_COLUMNS> {
    using matvec_block::matvec_block;

    /* The units of a tile from `first_unit` on. The last block may list tiles that have none. */
    METHOD int32_t units_left(int32_t listed, int32_t first_unit) const {
        return tile_of(listed) < arguments.tiles ? arguments.units - first_unit : 0;
    }

    METHOD uint64_t address_of(unit_cursor cursor, int32_t first_unit) const {
        return weights_of(cursor.tile) + uint64_t(uint32_t(tile_of(cursor.tile) * arguments.units +
                                                           first_unit + cursor.unit)) *
                                             unit_ring::unit_bytes();
    }

    METHOD void prefetch(int32_t index) const {
        unit_cursor cursor = {warp * int32_t(arguments.share.extent) + index, 0};
        cursor.unit = split(cursor.tile, arguments.phase_units);
        if (threadIdx.x % GPU_LANES == 0 && cursor.unit < units_left(cursor.tile, 0)) {
            prefetch_span(address_of(cursor, 0), unit_ring::unit_bytes());
        }
    }

    METHOD void await_turn(uint32_t began, int32_t index) const {
        uint32_t due = (index * (blockDim.x / GPU_LANES) + warp) * arguments.pace;
        while (uint32_t(clock()) - began < due) {
            __nanosleep(64);
        }
    }

    METHOD void run() {
        int32_t phase_units = int32_t(arguments.phase_units.extent);
        int32_t vectors = phase_units * unit_quarters() * (GPU_TENSOR_DEPTH / GPU_VECTOR);
        Product product(shared_memory + arguments.left_offset, arguments.rows, vectors);
        unit_ring ring(0, warp);
        admit_next();
        uint32_t began = uint32_t(clock());
        NO_UNROLL for (int32_t unit = 0; unit < arguments.units; unit += phase_units) {
            unit_cursor fetched = first;
            uint64_t source = address_of(first, unit) + ring.own;
            int32_t fetchable = units_left(first.tile, unit);
            int32_t usable = fetchable;
            auto fetch = [&](bool listed) {
                ring.fetch<true>(source, listed && fetched.unit < fetchable);
                source += ring.unit_bytes();
                if (__builtin_expect(fetched.advance(arguments), false)) {
                    source = address_of(fetched, unit) + ring.own;
                    fetchable = units_left(fetched.tile, unit);
                }
            };
            NO_UNROLL for (int32_t index = 0; index < ring.stages(); index++) {
                if (unit == 0 && index < count) {
                    await_turn(began, index);
                }
                fetch(index < count);
            }
            if (unit == 0) {
                NO_UNROLL for (int32_t index = ring.stages(); index < min(count, arguments.ahead);
                               index++) {
                    await_turn(began, index);
                    prefetch(index);
                }
                await();
            } else {
                __syncthreads();
            }
            stage(unit * unit_quarters() * GPU_TENSOR_DEPTH, vectors,
                  [&](int32_t row, int32_t index, const vector<float> &values) {
                      product.keep(row, index, values);
                  });
            unit_cursor cursor = first;
            NO_UNROLL for (int32_t left = count; left > 0; left--) {
                int32_t listed = cursor.tile;
                if (cursor.unit < usable) {
                    product.multiply(ring.take(), cursor.unit);
                }
                fetch(left > ring.stages());
                if (cursor.advance(arguments) || left == 1) {
                    product.flush(slot(listed + warp));
                    usable = units_left(cursor.tile, unit);
                }
            }
        }
        finish();
    }
};

#define TILE_MATVEC(name, product)                                                                 \
    SHARING_KERNEL(GPU_MATVEC_THREADS)                                                             \
    name(ARGUMENTS(gpu_matvec_arguments) arguments, ARGUMENTS(gpu_program_words)) {                \
        tile_matvec<product>(arguments).run();                                                     \
    }

TILE_MATVEC(ampere_matvec_rows, half_product)
TILE_MATVEC(ampere_matvec_row, digit_product)
