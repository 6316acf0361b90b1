// What a device allows: its arithmetic, its reading and its multiplying.

// An item for each three numbers. None of this may be fused, flushed to zero or rounded otherwise.
kernel void probe(global const float *given, global float *found) {
    int item = get_global_id(0);
    float a = given[3 * item], b = given[3 * item + 1], c = given[3 * item + 2];
    global float *own = found + 6 * item;
    own[0] = a * b + c;
    own[1] = fma(a, b, c);
    own[2] = a / b;
    own[3] = sqrt(fabs(a));
    vstore_half_rte(a, 0, (global half *)(own + 4));
    own[4] = vload_half(0, (global half *)(own + 4));
    own[5] = as_float(dot_bytes(as_uint(a), as_uint(b), item));
}

kernel void read_all(global const uint4 *words, global uint *sums) {
    uint4 sum = 0;
    UNROLLED for (int turn = 0; turn < 32; turn++) sum += words[((size_t)GROUP * 32 + turn) * ITEMS + ITEM];
    sums[get_global_id(0)] = sum.x + sum.y + sum.z + sum.w;
}

// Each turn has 32 products.
kernel void multiply_only(int turns, global uint *sums) {
    int totals[8];
    UNROLLED for (int i = 0; i < 8; i++) totals[i] = ITEM + i;
    for (int turn = 0; turn < turns; turn++)
        UNROLLED for (int i = 0; i < 8; i++) totals[i] = dot_bytes(totals[i ^ 1], GROUP, totals[i]);
    UNROLLED for (int i = 1; i < 8; i++) totals[0] ^= totals[i];
    sums[get_global_id(0)] = totals[0];
}
