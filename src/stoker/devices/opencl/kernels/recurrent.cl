// Layers with a state of fixed size. An item has one column of one sequence, and goes through its tokens.
// `runs` has each sequence's first token, their count, its position, the page to read and the page to write.

#define TAKE_RUN(width, offset) \
    int across = ((width) + ITEMS - 1) / ITEMS, column = GROUP % across * ITEMS + ITEM; \
    if (column >= (width)) return; \
    global const int *run = runs + GROUP / across * 5; \
    int first = run[0], stop = first + run[1], is_begun = run[2] > 0; \
    FIND_LAYER(layer_before, run[3]); \
    FIND_LAYER(layer_after, run[4]); \
    global const float *before = (global const float *)layer_before + (offset); \
    global float *state = (global float *)layer_after + (offset);

// With gates, outward * convolution(inward * rows). Without, silu(convolution(rows) + bias).
kernel void convolve(PAGES, global const int *runs, ROWS(rows), global const float *inward,
                     global const float *outward, global const float *taps, int tap_count, global const float *bias,
                     ROWS(out)) {
    int stride = rows_stride, ages = tap_count - 1;
    TAKE_RUN(stride, column);
    for (int age = 0; age < ages; age++) state[age * stride] = is_begun ? before[age * stride] : 0;
    for (int token = first; token < stop; token++) {
        size_t index = (size_t)token * stride + column;
        float newest = inward ? inward[index] * rows[index] : rows[index], total = 0;
        for (int age = 0; age < ages; age++) {
            total = fma(state[age * stride], taps[age * stride + column], total);
            state[age * stride] = age + 1 < ages ? state[(age + 1) * stride] : newest;
        }
        total = fma(newest, taps[ages * stride + column], total);
        out[index] = inward ? outward[index] * total : cpu_silu(total + (bias ? bias[column] : 0));
    }
}

HELPER float inverse_length(global const float *vector, int size) {
    float squares[32];
    int lanes = lanes_of(size, 32);
    UNROLLED for (int lane = 0; lane < 32; lane++) squares[lane] = 0;
    for (int first = 0; first < size; first += lanes)
        UNROLLED for (int lane = 0; lane < 32; lane++)
            if (lane < lanes) squares[lane] = fma(vector[first + lane], vector[first + lane], squares[lane]);
    float total = folded(squares, lanes);
    return 1 / sqrt(total + LENGTH_EPSILON) + (total - total);
}

// Matrices start `matrices` floats into the layer, and are [strip, dimension, column].
#define STRIP_OFFSET (matrices + column / strip * strip * size + column % strip)

kernel void recur(PAGES, global const int *runs, int matrices, int strip, int keys, int size, int value_size,
                  int width, float query_scale, ROWS(rows), ROWS(alphas), ROWS(betas), global const float *rates,
                  global const float *biases, ROWS(out)) {
    TAKE_RUN(width, STRIP_OFFSET);
    int head = column / value_size;
    for (int place = 0; place < size; place++) state[place * strip] = is_begun ? before[place * strip] : 0;
    for (int token = first; token < stop; token++) {
        global const float *query = ROW(rows, token) + head % keys * size, *key = query + keys * size;
        float kept = cpu_exp(rates[head] * cpu_softplus(ROW(alphas, token)[head] + biases[head]));
        float key_factor = inverse_length(key, size), even = 0, odd = 0, answer = 0;
        for (int place = 0; place < size; place += 2) {
            even = fma(state[place * strip], key[place], even);
            odd = fma(state[(place + 1) * strip], key[place + 1], odd);
        }
        float error = ROW(rows, token)[2 * keys * size + column] - (even + odd) * (kept * key_factor);
        float change = error * (cpu_sigmoid(ROW(betas, token)[head]) * key_factor);
        for (int place = 0; place < size; place++) {
            float updated = state[place * strip] = fma(change, key[place], state[place * strip] * kept);
            answer = fma(updated, query[place], answer);
        }
        ROW(out, token)[column] = answer * (inverse_length(query, size) * query_scale);
    }
}

kernel void scan(PAGES, global const int *runs, int matrices, int strip, int size, int head_size, int width,
                 ROWS(rows), ROWS(times), global const float *rates, global const float *biases,
                 global const float *skips, ROWS(gate), ROWS(out)) {
    TAKE_RUN(width, STRIP_OFFSET);
    int head = column / head_size;
    for (int place = 0; place < size; place++) state[place * strip] = is_begun ? before[place * strip] : 0;
    for (int token = first; token < stop; token++) {
        global const float *row = ROW(rows, token);
        float step = cpu_softplus(ROW(times, token)[head] + biases[head]), logarithm = step * rates[head];
        float decay = logarithm < FORGOTTEN ? 0 : cpu_exp(logarithm), x = row[column] * step, answer = 0;
        for (int place = 0; place < size; place++) {
            float value = state[place * strip] = fma(x, row[width + place], state[place * strip] * decay);
            answer = fma(value, row[width + size + place], answer);
        }
        ROW(out, token)[column] = fma(row[column], skips[head], answer) * cpu_silu(ROW(gate, token)[column]);
    }
}
