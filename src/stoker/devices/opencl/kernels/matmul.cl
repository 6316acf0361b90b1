// The two matmuls of one format. Sums over a block are exact, so any item may take any block. The blocks'
// terms are then added in their order. A panel's sixteen rows are neighbours in memory, and so are their items.

#define MATRIX global const uchar *panels, int panel_count, int blocks
#define RESULT global const float *bias, int add, ROWS(out)
#define RUN_WORDS (WORDS / RUNS)
#define RUN_SUMS (RUN_WORDS / 4)
#define BYTE(word, run) (SIGNED_SCALES ? (int)(char)((word) >> (run) % 4 * 8) : (int)((word) >> (run) % 4 * 8 & 255))

HELPER global const uchar *block_at(MATRIX, int expert, int panel, int block) {
    return panels + (((size_t)expert * panel_count + panel) * blocks + block) * BLOCK_BYTES;
}

// The two factors of what a block adds. `offset` is the input's sums, weighed by the mins or else the scales.
HELPER float2 term(int total, int offset, float d, float dmin, float step) {
    if (HAS_MINS) return (float2)(fma(-(float)offset, dmin, (float)total * d), step);
    return (float2)((float)(total - offset * ZERO), d * step);
}

HELPER void finish(float total, int expert, int row, int column, RESULT) {
    global float *cell = ROW(out, row) + column;
    if (bias) total += bias[(size_t)expert * out_stride + column];
    *cell = add ? total + *cell : total;
}

HELPER float2 block_product(const Block *w, int input, int block, ENCODED) {
    size_t number = (size_t)input * (columns / BLOCK_COLUMNS) + block;
    global const uint4 *fours = (global const uint4 *)words + number * (WORDS / 4);
#if IS_FLOAT
    float total = 0;
    UNROLLED for (int i = 0; i < WORDS; i += 4) {
        float4 x = as_float4(fours[i / 4]);
        total = fma(as_float(w->words[i + 1]), x.y, fma(as_float(w->words[i]), x.x, total));
        total = fma(as_float(w->words[i + 3]), x.w, fma(as_float(w->words[i + 2]), x.z, total));
    }
    return (float2)(total, 1);
#else
    int total = 0, offset = 0;
    UNROLLED for (int run = 0; run < RUNS; run++) {
        int dots = 0, sum = 0;
        UNROLLED for (int four = run * RUN_SUMS; four < (run + 1) * RUN_SUMS; four++) {
            uint4 x = fours[four];
            dots = dot_bytes(w->words[4 * four + 1], x.y, dot_bytes(w->words[4 * four], x.x, dots));
            dots = dot_bytes(w->words[4 * four + 3], x.w, dot_bytes(w->words[4 * four + 2], x.z, dots));
            if (HAS_MINS || ZERO) sum += sums[number * (WORDS / 4) + four];
        }
        total += dots * BYTE(w->scales[run / 4], run);
        offset += sum * BYTE(w->mins[run / 4], run);
    }
    return term(total, offset, w->d, w->dmin, steps[number]);
#endif
}

#define ROUND 64  // blocks

// A group of 128 has one row of `out` and one panel: eight blocks of its sixteen rows at a time.
// A row's expert is in `chosen`, if there are experts, and `turns` rows share an input.
kernel void multiply_few(MATRIX, ENCODED, int count, global const int *chosen, int turns, RESULT) {
    local float2 terms[ROUND][PANEL];
    int row = GROUP % count, panel = GROUP / count, lane = ITEM % PANEL, expert = chosen ? chosen[row] : 0;
    float total = 0;
    for (int first = 0; first < blocks; first += ROUND) {
        int length = min(blocks - first, ROUND);
        for (int block = ITEM / PANEL; block < length; block += 128 / PANEL) {
            Block w;
            decode(block_at(panels, panel_count, blocks, expert, panel, first + block), lane, &w);
            terms[block][lane] = block_product(&w, row / turns, first + block, words, steps, sums, columns);
        }
        MEET;
        if (ITEM < PANEL)
            for (int block = 0; block < length; block++)
                total = fma(terms[block][lane].x, terms[block][lane].y, total);
        MEET;
    }
    if (ITEM < PANEL) finish(total, expert, row, panel * PANEL + lane, bias, add, out, out_stride);
}

#define STRETCH (64 / WORDS)  // blocks
#define SCALE_WORDS ((RUNS + 3) / 4)
#define FOUR(array, index) (((local const uint4 *)(array))[index])
#define EACH_OF_FOUR(i) UNROLLED for (int i = 0; i < 4; i++)
#define SPREAD(name, four) uint name[4]; { uint4 all = four; name[0] = all.x, name[1] = all.y, name[2] = all.z, name[3] = all.w; }

// A group of 128 has 64 weight rows and 32 inputs, and shares 64 decoded words of each at a time. An item has
// four by four. With experts, `tiles` has each group's expert, its first place in `order`, and its count.
kernel void multiply_many(MATRIX, ENCODED, int count, global const int *tiles, global const int *order, int turns,
                          RESULT) {
    local uint weights[64][64] __attribute__((aligned(16))), inputs[64][32] __attribute__((aligned(16)));
    local float ds[STRETCH][64], dmins[STRETCH][64], input_steps[STRETCH][32];
    local uint scales[SCALE_WORDS][64], mins[SCALE_WORDS][64];
    local short input_sums[16][32];
    int across = (panel_count + 3) / 4, tile = GROUP / across, first_panel = GROUP % across * 4;
    int expert = tiles ? tiles[3 * tile] : 0, first = tiles ? tiles[3 * tile + 1] : tile * 32;
    int length = tiles ? tiles[3 * tile + 2] : min(count - first, 32);
    int fetched = length ? first + min(ITEM % 32, length - 1) : 0, input = (order ? order[fetched] : fetched) / turns;
    int own_rows = ITEM % 16 * 4, own_inputs = ITEM / 16 * 4;
    float totals[4][4];
    EACH_OF_FOUR(t) EACH_OF_FOUR(r) totals[t][r] = 0;

    for (int start = 0; start < (length ? blocks : 0); start += STRETCH) {
        int present = min(blocks - start, STRETCH);
        size_t number = (size_t)input * blocks + start;
        for (int block = ITEM / 64; block < present; block += 2) {
            int row = ITEM % 64, panel = min(first_panel + row / PANEL, panel_count - 1);
            Block w;
            decode(block_at(panels, panel_count, blocks, expert, panel, start + block), row % PANEL, &w);
            UNROLLED for (int word = 0; word < WORDS; word++) weights[block * WORDS + word][row] = w.words[word];
            if (!IS_FLOAT) ds[block][row] = w.d, dmins[block][row] = w.dmin;
            if (RUNS > 1)
                UNROLLED for (int word = 0; word < SCALE_WORDS; word++)
                    scales[word][row] = w.scales[word], mins[word][row] = w.mins[word];
        }
        for (int four = ITEM / 32; four < present * (WORDS / 4); four += 4) {
            SPREAD(x, ((global const uint4 *)words)[number * (WORDS / 4) + four]);
            EACH_OF_FOUR(i) inputs[4 * four + i][ITEM % 32] = x[i];
            if (!IS_FLOAT) input_sums[four][ITEM % 32] = sums[number * (WORDS / 4) + four];
            if (!IS_FLOAT && four < present) input_steps[four][ITEM % 32] = steps[number + four];
        }
        MEET;
        for (int block = 0; block < (own_inputs < length ? present : 0); block++) {
#if IS_FLOAT
            float parts[4][4];
            EACH_OF_FOUR(t) EACH_OF_FOUR(r) parts[t][r] = 0;
            for (int word = block * WORDS; word < (block + 1) * WORDS; word++) {
                SPREAD(w, FOUR(weights[word], own_rows / 4));
                SPREAD(x, FOUR(inputs[word], own_inputs / 4));
                EACH_OF_FOUR(t) EACH_OF_FOUR(r) parts[t][r] = fma(as_float(w[r]), as_float(x[t]), parts[t][r]);
            }
            EACH_OF_FOUR(t) EACH_OF_FOUR(r) totals[t][r] += parts[t][r];
#else
            int exact[4][4], offsets[4][4];
            EACH_OF_FOUR(t) EACH_OF_FOUR(r) exact[t][r] = offsets[t][r] = 0;
            for (int run = 0; run < RUNS; run++) {
                int dots[4][4], at = block * WORDS + run * RUN_WORDS;
                EACH_OF_FOUR(t) EACH_OF_FOUR(r) dots[t][r] = 0;
                for (int word = at; word < at + RUN_WORDS; word++) {
                    SPREAD(w, FOUR(weights[word], own_rows / 4));
                    SPREAD(x, FOUR(inputs[word], own_inputs / 4));
                    EACH_OF_FOUR(t) EACH_OF_FOUR(r) dots[t][r] = dot_bytes(w[r], x[t], dots[t][r]);
                }
                EACH_OF_FOUR(t) {
                    int sum = input_sums[at / 4][own_inputs + t];
                    if (RUN_SUMS > 1) sum += input_sums[at / 4 + 1][own_inputs + t];
                    EACH_OF_FOUR(r) {
                        exact[t][r] += dots[t][r] * (RUNS > 1 ? BYTE(scales[run / 4][own_rows + r], run) : 1);
                        offsets[t][r] += sum * (RUNS > 1 ? BYTE(mins[run / 4][own_rows + r], run) : 1);
                    }
                }
            }
            EACH_OF_FOUR(t) EACH_OF_FOUR(r) {
                float2 both = term(exact[t][r], offsets[t][r], ds[block][own_rows + r], dmins[block][own_rows + r],
                                   input_steps[block][own_inputs + t]);
                totals[t][r] = fma(both.x, both.y, totals[t][r]);
            }
#endif
        }
        MEET;
    }
    if (first_panel + own_rows / PANEL < panel_count)
        EACH_OF_FOUR(t) if (own_inputs + t < length) {
            int row = order ? order[first + own_inputs + t] : first + own_inputs + t;
            EACH_OF_FOUR(r)
                finish(totals[t][r], expert, row, first_panel * PANEL + own_rows + r, bias, add, out, out_stride);
        }
}
