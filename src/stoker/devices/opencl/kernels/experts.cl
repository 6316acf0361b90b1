// Choosing experts and mixing their results. A slot is a token's turn at an expert, and slots lie by token.

// A group for each token. An expert's rank is the count of better ones.
kernel void choose_experts(ROWS(scores), int used, global const float *scales, global const float *biases,
                           int renormalize, global int *all_chosen, global float *all_weights) {
    local float merits[EXPERTS], room[ITEMS];
    local int chosen[EXPERTS];
    global const float *row = ROW(scores, GROUP);
    for (int expert = ITEM; expert < EXPERTS; expert += ITEMS) {
        merits[expert] = biases ? cpu_sigmoid(row[expert]) + biases[expert] : row[expert];
        chosen[expert] = expert;  // NaN leaves ranks empty
    }
    MEET;
    for (int expert = ITEM; expert < EXPERTS; expert += ITEMS) {
        int rank = 0;
        for (int other = 0; other < EXPERTS; other++)
            rank += merits[other] > merits[expert] || (merits[other] == merits[expert] && other < expert);
        if (rank < used) chosen[rank] = expert;
    }
    MEET;
    float peak = row[chosen[0]], own = 0, kept = 0;
    if (ITEM < 16)
        for (int expert = ITEM; expert < EXPERTS; expert += 16)
            own += biases ? row[expert] - row[expert] : cpu_exp(row[expert] - peak);
    float everyone = group_sum(own, 16, room);  // with biases, 0 or NaN
    for (int rank = ITEM; rank < used; rank += ITEMS)
        merits[rank] = biases ? cpu_sigmoid(row[chosen[rank]]) : cpu_exp(row[chosen[rank]] - peak);
    MEET;
    for (int rank = 0; rank < used; rank++) kept += merits[rank];
    float total = biases ? (renormalize ? kept + LEAST_TOTAL : 1) + everyone
                         : renormalize ? kept + (everyone - everyone) : everyone;
    for (int rank = ITEM; rank < used; rank += ITEMS) {
        all_chosen[GROUP * used + rank] = chosen[rank];
        all_weights[GROUP * used + rank] = merits[rank] / total * scales[chosen[rank]];
    }
}

// One group orders the slots by expert, and cuts them into the tiles of `multiply_many`. Spare tiles are empty.
kernel void sort_slots(global const int *chosen, int slots, int tile_count, global int *order, global int *tiles) {
    local int counts[EXPERTS];
    for (int expert = ITEM; expert < EXPERTS; expert += ITEMS) counts[expert] = 0;
    for (int tile = ITEM; tile < tile_count; tile += ITEMS) tiles[3 * tile] = tiles[3 * tile + 1] = tiles[3 * tile + 2] = 0;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (int slot = ITEM; slot < slots; slot += ITEMS) atomic_inc(counts + chosen[slot]);
    MEET;
    if (!ITEM)
        for (int expert = 0, first = 0, tile = 0; expert < EXPERTS; expert++) {
            int count = counts[expert];
            for (int done = 0; done < count; done += 32, tile++)
                tiles[3 * tile] = expert, tiles[3 * tile + 1] = first + done, tiles[3 * tile + 2] = min(count - done, 32);
            counts[expert] = first;
            first += count;
        }
    MEET;
    for (int slot = ITEM; slot < slots; slot += ITEMS) order[atomic_inc(counts + chosen[slot])] = slot;
}

// An item for each number of `out`.
kernel void mix_slots(ROWS(results), int used, global const float *weights, global const float *shared,
                      global const float *gates, int gate_stride, int count, int width, int add, ROWS(out)) {
    size_t index = get_global_id(0);
    int token = index / out_stride, column = index % out_stride;
    if (token >= count || column >= (width + 15) / 16 * 16) return;
    float total = 0;
    for (int slot = token * used; slot < (token + 1) * used; slot++)
        total = fma(ROW(results, slot)[column], weights[slot], total);
    if (shared) total = fma(shared[index], cpu_sigmoid(gates[token * gate_stride]), total);
    out[index] = add ? out[index] + total : total;
}
