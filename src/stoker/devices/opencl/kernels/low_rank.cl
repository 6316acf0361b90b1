// An adapter's two thin products, for the tokens from `first` on. Its weights lie as they do on the CPU.
// A token has, for each group of 16 ranks, their codes and then the bits of their step.

#define ROUND 64  // runs of 32 inputs

// A group for each token and group of ranks. A `block` of 0 means floats.
kernel void go_down(ENCODED, int block, int first, int groups, global const short2 *weights,
                    global const float *scales, global int *ranks) {
    local float terms[ROUND][16], values[16];
    int token = first + GROUP / groups, group = GROUP % groups, rank = ITEM % 16, runs = columns / 32;
    float total = 0;
    for (int start = 0; start < runs; start += ROUND) {
        int length = min(runs - start, ROUND);
        for (int run = ITEM / 16; run < length; run += ITEMS / 16) {
            size_t place = (size_t)token * columns + (start + run) * 32;
            global const short2 *own = weights + ((size_t)group * runs + start + run) * 256 + rank;
            float sum = 0;
            int exact = 0;
            for (int pair = 0; pair < 16; pair++) {
                short2 w = own[pair * 16];
                if (block) {
                    char2 x = ((global const char2 *)words)[place / 2 + pair];
                    exact += w.x * x.x + w.y * x.y;
                } else {
                    float2 x = ((global const float2 *)words)[place / 2 + pair];
                    sum = fma((float)w.y, x.y, fma((float)w.x, x.x, sum));
                }
            }
            terms[run][rank] = block ? (float)exact * steps[place / block] : sum;
        }
        MEET;
        if (ITEM < 16)
            for (int run = 0; run < length; run++) total += terms[run][rank];
        MEET;
    }
    if (ITEM < 16) values[rank] = total * scales[group * 16 + rank];
    MEET;
    int peak = 0;
    for (int other = 0; other < 16; other++) peak = max(peak, magnitude(values[other]));
    float inverse = as_float(peak) > SMALLEST_PEAK ? UP_LIMIT / as_float(peak) : 0;
    if (ITEM < 17)
        ranks[GROUP * 17 + ITEM] = ITEM < 16 ? (short)cpu_nearest(values[rank] * inverse) : as_int(as_float(peak) / UP_LIMIT);
}

// An item for each number of the result.
kernel void go_up(int first, int count, int groups, global const short2 *weights, global const int *ranks, ROWS(out)) {
    int token = get_global_id(0) / out_stride, column = get_global_id(0) % out_stride;
    if (token >= count) return;
    float total = ROW(out, first + token)[column];
    for (int group = 0; group < groups; group++) {
        global const int *codes = ranks + (token * groups + group) * 17;
        global const short2 *own = weights + ((size_t)group * out_stride + column / PANEL * PANEL) * 8 + column % PANEL;
        int sum = 0;
        for (int pair = 0; pair < 8; pair++)
            sum += own[pair * PANEL].x * codes[2 * pair] + own[pair * PANEL].y * codes[2 * pair + 1];
        total = fma((float)sum, as_float(codes[16]), total);
    }
    ROW(out, first + token)[column] = total;
}
