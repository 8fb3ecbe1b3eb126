/* Clusters of blocks that reach each other's shared memory, for compute capability 9.0. */
#ifndef TENSORYARD_GPU_CLUSTER_CUH
#define TENSORYARD_GPU_CLUSTER_CUH

#include "hopper.cuh"

/* Every thread of a cluster arrives, and then waits. Barriers made before that are then visible. */
DEVICE void cluster_arrive() {
    asm volatile("fence.mbarrier_init.release.cluster;\n"
                 "barrier.cluster.arrive.relaxed;" ::
                     : "memory");
}

DEVICE void cluster_wait() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

/* The same place in the shared memory of another block of the cluster. */
DEVICE uint32_t in_block(uint32_t address, uint32_t rank) {
    uint32_t there;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(address), "r"(rank));
    return there;
}

/* Stores 16 bytes in another block, and counts them at its barrier. */
DEVICE void send(uint32_t target, uint32_t barrier, uint32_t rank, float4 values) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
                 "[%0], {%2, %3, %4, %5}, [%1];" ::"r"(in_block(target, rank)),
                 "r"(in_block(barrier, rank)), "f"(values.x), "f"(values.y), "f"(values.z),
                 "f"(values.w)
                 : "memory");
}

#endif
