// Causal attention over pages of 64 tokens. `places` has each token's position, the last position that it sees,
// and where in `places` its sequence's page numbers would start.

#define HEADS (KV_HEADS * HEADS_A_KV)
#define SHARE ((SIZE + ITEMS - 1) / ITEMS)  // an item's dimensions
#define EACH_HEAD(h) UNROLLED for (int h = 0; h < TOGETHER; h++)
#define EACH_SHARE(i) UNROLLED for (int i = 0; i < SHARE; i++)
#define HALVES(tile, offset) ((global half *)((tile) + (offset)))

HELPER float stored(global uchar *tile, int codes, int index, int scales, int scale) {
    if (!IS_BYTES) return vload_half(index, HALVES(tile, codes));
    return (float)((global char *)tile)[codes + index] * vload_half(scale, HALVES(tile, scales));
}

HELPER float saturated(float x) { return smaller(LARGEST_HALF, larger(-LARGEST_HALF, x)); }

// A group for each head of each token: the queries, and with `kinds` of 3 the keys and the values.
kernel void prepare_heads(PAGES, global const int *places, int kinds, ROWS(queries), int pitch, ROWS(keys),
                          ROWS(values), global const float *query_weights, global const float *key_weights,
                          global const float *value_weights, float epsilon, PAIRS, ROWS(angles)) {
    local float work[PADDED], room[ITEMS];
    int each = HEADS + (kinds - 1) * KV_HEADS, token = GROUP / each, head = GROUP % each;
    int is_query = head < HEADS, is_key = !is_query && head < HEADS + KV_HEADS, kv = max(head - HEADS, 0) % KV_HEADS;
    global float *source = is_query ? ROW(queries, token) + head * pitch
                                    : (is_key ? ROW(keys, token) : ROW(values, token)) + kv * SIZE;
    prepare_head(work, SIZE, PADDED, source, is_query ? query_weights : is_key ? key_weights : value_weights, epsilon,
                 is_query ? ROW(angles, token)[2 * pairs] : 1, is_query || is_key ? pairs : 0, neighbours, sections,
                 ROW(angles, token), room);
    int position = places[3 * token], slot = position % 64;
    FIND_LAYER(layer, places[places[3 * token + 2] + position / 64]);
    global uchar *tile = layer + kv * TILE_BYTES;
    for (int place = ITEM; place < PADDED; place += ITEMS) {
        if (is_query) {
            if (place < SIZE) source[place] = work[place];
            continue;
        }
        int codes = is_key ? KEYS : VALUES, index = is_key ? place * 64 + slot : slot * PADDED + place;
        int is_stored = !is_key || place < SIZE, peak = 0;
        if (!IS_BYTES) {
            if (is_stored) vstore_half_rte(saturated(work[place]), index, HALVES(tile, codes));
            continue;
        }
        for (int other = 0; other < BLOCK; other++) peak = max(peak, magnitude(saturated(work[place / BLOCK * BLOCK + other])));
        float inverse = as_float(peak) > SMALLEST_PEAK ? 127 / as_float(peak) : 0;
        if (is_stored) tile[codes + index] = cpu_nearest(saturated(work[place]) * inverse);
        if (place % BLOCK == 0)
            vstore_half_rte(as_float(peak) / 127, is_key ? place / BLOCK * 64 + slot : index / BLOCK,
                            HALVES(tile, is_key ? KEY_SCALES : VALUE_SCALES));
    }
}

// Attention to some keys, with an item's share of their weighed values.
typedef struct { float values[SHARE], peak, total; } Mix;

HELPER void begin(Mix *mix, global const float *sinks, int head) {
    EACH_SHARE(i) mix->values[i] = 0;
    mix->peak = sinks ? sinks[head] : -INFINITY;
    mix->total = sinks ? 1 : 0;
}

HELPER void fold(Mix *running, const Mix *more) {
    float peak = larger(running->peak, more->peak);
    float kept = cpu_exp(running->peak - peak), taken = cpu_exp(more->peak - peak);
    running->total = fma(more->total, taken, running->total * kept);
    running->peak = peak;
    EACH_SHARE(i) running->values[i] = fma(more->values[i], taken, running->values[i] * kept);
}

// With a `pitch` of twice the size, a gate follows each query.
HELPER void finish(const Mix *mix, global const float *query, int pitch, global float *result) {
    EACH_SHARE(i) {
        int place = i * ITEMS + ITEM;
        float mixed = mix->values[i] / mix->total;
        if (place < SIZE) result[place] = pitch > SIZE ? mixed * cpu_sigmoid(query[SIZE + place]) : mixed;
    }
}

HELPER int first_seen(int position, int window) { return window ? max(position + 1 - window, 0) : 0; }

HELPER global float *left_at(global float *mixes, int token, int head, int pieces, int piece) {
    return mixes + (((size_t)token * HEADS + head) * pieces + piece) * (SIZE + 2);
}

// A group has TOGETHER heads of one token, which share keys and values. An item scores a slot, then mixes its
// dimensions. With several `pieces`, a group has one stretch and leaves its result to `fold_stretches`.
kernel void attend(PAGES, global const int *places, ROWS(queries), int pitch, float scale, int window, float cap,
                   float inverse_cap, global const float *sinks, int pieces, global float *mixes, ROWS(out)) {
    local float query[TOGETHER][SIZE], weights[TOGETHER][64], peaks[TOGETHER], totals[TOGETHER];
    int unit = GROUP / pieces, piece = GROUP % pieces;
    int token = unit / (HEADS / TOGETHER), head = unit % (HEADS / TOGETHER) * TOGETHER;
    int earliest = first_seen(places[3 * token], window), latest = places[3 * token + 1];
    int first_stretch = earliest / 64 / STRETCH_PAGES + piece, after = latest / 64 / STRETCH_PAGES + 1;
    if (pieces > 1) after = min(after, first_stretch + 1);
    Mix running[TOGETHER], gathered[TOGETHER];
    EACH_HEAD(h) {
        for (int place = ITEM; place < SIZE; place += ITEMS)
            query[h][place] = ROW(queries, token)[(head + h) * pitch + place] * scale;
        begin(running + h, sinks, head + h);
        begin(gathered + h, 0, 0);
    }
    MEET;
    int last_page = min(after * STRETCH_PAGES - 1, latest / 64);
    for (int page = max(first_stretch * STRETCH_PAGES, earliest / 64); page <= last_page; page++) {
        FIND_LAYER(layer, places[places[3 * token + 2] + page]);
        global uchar *tile = layer + head / HEADS_A_KV * TILE_BYTES;
        int start = max(earliest - page * 64, 0), stop = min(latest + 1 - page * 64, 64);
        int is_seen = start <= ITEM && ITEM < stop;
        float scores[TOGETHER];
        EACH_HEAD(h) scores[h] = 0;
        if (is_seen)
            for (int place = 0; place < SIZE; place++) {
                float key = stored(tile, KEYS, place * 64 + ITEM, KEY_SCALES, place / BLOCK * 64 + ITEM);
                EACH_HEAD(h) scores[h] = fma(key, query[h][place], scores[h]);
            }
        EACH_HEAD(h) {
            if (cap > 0) scores[h] = cpu_tanh(scores[h] * inverse_cap) * cap;
            weights[h][ITEM] = scores[h] = is_seen ? scores[h] : -INFINITY;
        }
        MEET;
        if (ITEM < TOGETHER) {
            float peak = weights[ITEM][start];
            for (int slot = start; slot < stop; slot++) peak = larger(peak, weights[ITEM][slot]);
            peaks[ITEM] = window ? larger(LOWEST, peak) : peak;
        }
        MEET;
        EACH_HEAD(h) weights[h][ITEM] = cpu_exp(scores[h] - peaks[h]);
        MEET;
        if (ITEM < TOGETHER) {
            float lanes[32];
            local const float *own = weights[ITEM];
            UNROLLED for (int i = 0; i < 16; i++) lanes[i] = own[i] + own[16 + i] + own[32 + i] + own[48 + i];
            totals[ITEM] = folded(lanes, 16);
        }
        Mix passing[TOGETHER];
        EACH_HEAD(h) begin(passing + h, 0, 0);
        for (int slot = start; slot < stop; slot++)
            EACH_SHARE(i) {
                int index = slot * PADDED + min(i * ITEMS + ITEM, SIZE - 1);
                float value = stored(tile, VALUES, index, VALUE_SCALES, index / BLOCK);
                EACH_HEAD(h) passing[h].values[i] = fma(value, weights[h][slot], passing[h].values[i]);
            }
        MEET;
        EACH_HEAD(h) {
            passing[h].peak = peaks[h], passing[h].total = totals[h];
            fold(gathered + h, passing + h);
            if (pieces == 1 && (page == last_page || page % STRETCH_PAGES == STRETCH_PAGES - 1)) {
                fold(running + h, gathered + h);
                begin(gathered + h, 0, 0);
            }
        }
    }
    EACH_HEAD(h)
        if (pieces == 1)
            finish(running + h, ROW(queries, token) + (head + h) * pitch, pitch, ROW(out, token) + (head + h) * SIZE);
        else {
            global float *left = left_at(mixes, token, head + h, pieces, piece);
            EACH_SHARE(i) if (i * ITEMS + ITEM < SIZE) left[i * ITEMS + ITEM] = gathered[h].values[i];
            if (!ITEM) left[SIZE] = gathered[h].peak, left[SIZE + 1] = gathered[h].total;
        }
}

// A group for each head of each token.
kernel void fold_stretches(global const int *places, ROWS(queries), int pitch, int window, global const float *sinks,
                           int pieces, global float *mixes, ROWS(out)) {
    int token = GROUP / HEADS, head = GROUP % HEADS, length = 64 * STRETCH_PAGES;
    int stretches = places[3 * token + 1] / length + 1 - first_seen(places[3 * token], window) / length;
    Mix running, more;
    begin(&running, sinks, head);
    for (int piece = 0; piece < stretches; piece++) {
        global const float *left = left_at(mixes, token, head, pieces, piece);
        EACH_SHARE(i) more.values[i] = left[min(i * ITEMS + ITEM, SIZE - 1)];
        more.peak = left[SIZE], more.total = left[SIZE + 1];
        fold(&running, &more);
    }
    finish(&running, ROW(queries, token) + head * pitch, pitch, ROW(out, token) + head * SIZE);
}
