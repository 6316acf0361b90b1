// Attention in which a token sees its own sequence both ways.

#define QUERIES 8
#define SHARE ((SIZE + ITEMS - 1) / ITEMS)  // an item's dimensions
#define EACH_QUERY(q) UNROLLED for (int q = 0; q < QUERIES; q++)
#define EACH_SHARE(i) UNROLLED for (int i = 0; i < SHARE; i++)

// A group for each head of each row.
kernel void prepare_whole_heads(ROWS(rows), int heads, global const float *weights, float epsilon, PAIRS,
                                ROWS(angles)) {
    local float work[SIZE], room[ITEMS];
    global float *head = ROW(rows, GROUP / heads) + GROUP % heads * SIZE;
    prepare_head(work, SIZE, SIZE, head, weights, epsilon, 1, pairs, neighbours, sections, ROW(angles, GROUP / heads),
                 room);
    for (int place = ITEM; place < SIZE; place += ITEMS) head[place] = work[place];
}

// `behind` is the first query's position less the key's, and `bias` is at the distance 0.
HELPER void score(float *scores, local const float *query, global const float *key, int behind, int reach,
                  global const float *bias, float inverse_scale) {
    EACH_QUERY(q) scores[q] = 0;
    for (int place = 0; place < SIZE; place++)
        EACH_QUERY(q) scores[q] = fma(query[q * SIZE + place], key[place], scores[q]);
    EACH_QUERY(q) {
        if (bias) scores[q] = fma(bias[behind + q], inverse_scale, scores[q]);
        if (behind + q > reach || behind + q < -reach) scores[q] = -INFINITY;
    }
}

// A group has one head of eight queries. A span is its first query, their count, its first key, their count, and
// the first query's lead. An item scores a key, once for the peak and once for its weight, then mixes its dimensions.
kernel void attend_both_ways(global const int *spans, int heads, int heads_a_kv, ROWS(queries), ROWS(keys),
                             ROWS(values), float scale, float inverse_scale, int reach, global const float *biases,
                             int longest, ROWS(out)) {
    local float query[QUERIES * SIZE], weights[QUERIES][ITEMS], peaks[QUERIES], totals[QUERIES];
    int unit = GROUP / (SPAN_QUERIES / QUERIES), skipped = GROUP % (SPAN_QUERIES / QUERIES) * QUERIES;
    global const int *span = spans + unit / heads * 5;
    int head = unit % heads, column = head / heads_a_kv * SIZE, count = min(span[1] - skipped, QUERIES);
    int first = span[0] + skipped, lead = span[4] + skipped;
    int start = max(lead - reach, 0), stop = count > 0 ? min(lead + reach + QUERIES, span[3]) : 0;
    global const float *bias = biases ? biases + head * (2 * longest + PANEL - 1) + longest - 1 : 0;
    float scores[QUERIES], own[QUERIES], mixed[QUERIES][SHARE], total = 0;
    EACH_QUERY(q) {
        for (int place = ITEM; place < SIZE; place += ITEMS)
            query[q * SIZE + place] = q < count ? ROW(queries, first + q)[head * SIZE + place] : 0;
        own[q] = -INFINITY;
        EACH_SHARE(i) mixed[q][i] = 0;
    }
    MEET;
    for (int key = start + ITEM; key < stop; key += ITEMS) {
        score(scores, query, ROW(keys, span[2] + key) + column, lead - key, reach, bias, inverse_scale);
        EACH_QUERY(q) own[q] = larger(scores[q], own[q]);
    }
    EACH_QUERY(q) weights[q][ITEM] = own[q];
    MEET;
    if (ITEM < QUERIES) {
        float peak = -INFINITY;
        for (int item = 0; item < ITEMS; item++) peak = larger(weights[ITEM][item], peak);
        peaks[ITEM] = peak;
    }
    MEET;
    for (int from = start; from < stop; from += ITEMS) {
        int key = from + ITEM, length = min(stop - from, ITEMS);
        if (key < stop) {
            score(scores, query, ROW(keys, span[2] + key) + column, lead - key, reach, bias, inverse_scale);
            EACH_QUERY(q) weights[q][ITEM] = cpu_exp((scores[q] - peaks[q]) * scale);
        }
        MEET;
        for (int slot = 0; slot < length; slot++) {
            total += weights[ITEM % QUERIES][slot];
            EACH_SHARE(i) {
                float value = ROW(values, span[2] + from + slot)[column + min(i * ITEMS + ITEM, SIZE - 1)];
                EACH_QUERY(q) mixed[q][i] = fma(weights[q][slot], value, mixed[q][i]);
            }
        }
        MEET;
    }
    if (ITEM < QUERIES) totals[ITEM] = total;
    MEET;
    EACH_QUERY(q) EACH_SHARE(i)
        if (q < count && i * ITEMS + ITEM < SIZE)
            ROW(out, first + q)[head * SIZE + i * ITEMS + ITEM] = mixed[q][i] * (1 / totals[q]);
}
