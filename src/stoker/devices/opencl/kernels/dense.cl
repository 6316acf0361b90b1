// An encoder's matmul, whose sums run over whole rows: in float32, or with IS_SHORT in integers of 16 bits.

#define MATRIX global const uchar *panels, int panel_count, int blocks
#define EACH_OF_FOUR(i) UNROLLED for (int i = 0; i < 4; i++)

HELPER void decode_row(global const uchar *panels, int blocks, int row, int block, Block *w) {
    decode(panels + ((size_t)(row / PANEL) * blocks + block) * BLOCK_BYTES, row % PANEL, w);
}

// A group for each row. `factors` gets what a step is worth, and its inverse.
kernel void measure_inputs(ROWS(rows), global float2 *factors) {
    local float room[ITEMS];
    float squares = sum_of_squares(ROW(rows, GROUP), rows_stride, 32, room), length = sqrt(squares);
    if (!ITEM) factors[GROUP] = (float2)(length / INPUT_LENGTH, squares > SMALLEST_SQUARES ? INPUT_LENGTH / length : 0);
}

// The same with an item for each row of weights. It runs once.
kernel void measure_weights(MATRIX, global float2 *factors) {
    int row = get_global_id(0), peak = 0;
    if (row >= panel_count * PANEL) return;
    float squares[4] = {0, 0, 0, 0};
    for (int block = 0; block < blocks; block++) {
        Block w;
        decode_row(panels, blocks, row, block, &w);
        if (!IS_FLOAT) squares[0] = fma(w.d, w.d, squares[0]);
        if (IS_FLOAT)
            UNROLLED for (int place = 0; place < WORDS; place++) {
                float x = as_float(w.words[place]);
                squares[place % 4] = fma(x, x, squares[place % 4]);
                peak = max(peak, magnitude(x));
            }
    }
    float length = sqrt((squares[0] + squares[1]) + (squares[2] + squares[3]));
    float step = IS_FLOAT ? larger(as_float(peak) / LARGEST_SHORT, length / HALVES_LENGTH) : length / SCALES_LENGTH;
    float inverse = IS_FLOAT ? (step > SMALLEST_SQUARES ? 1 / step : 0) : length > 0 ? SCALES_LENGTH * 128 / length : 0;
    factors[row] = (float2)(step, inverse);
}

#if IS_SHORT
typedef int Number;
#define ADD_PRODUCT(a, b, total) mad24(a, b, total)
HELPER int input_of(float x, float inverse) { return (short)cpu_nearest(x * inverse); }
HELPER int weight_of(const Block *w, int column, float inverse) {
    if (IS_FLOAT) return input_of(as_float(w->words[column % WORDS]), inverse);
    int code = (char)(w->words[column / 4] >> column % 4 * 8);
    return (short)((code * 256 * input_of(w->d, inverse) + 0x4000) >> 15);
}
#else
typedef float Number;
#define ADD_PRODUCT(a, b, total) fma(a, b, total)
HELPER float input_of(float x, float inverse) { return x; }
HELPER float weight_of(const Block *w, int column, float inverse) { return as_float(w->words[column]); }
#endif

// A group of 128 has 64 weight rows and 32 inputs, and shares a block of each at a time. An item has four by four.
kernel void multiply_dense(MATRIX, global const float2 *weight_factors, ROWS(rows), global const float2 *factors,
                           int count, global const float *bias, int add, ROWS(out)) {
    local Number weights[32][64], inputs[32][33];
    int across = (panel_count + 3) / 4, first = GROUP / across * 32, first_row = GROUP % across * 64;
    int own_rows = ITEM % 16, own_inputs = ITEM / 16 * 4, decoded = min(first_row + ITEM, panel_count * PANEL - 1);
    Number totals[4][4];
    EACH_OF_FOUR(t) EACH_OF_FOUR(r) totals[t][r] = 0;
    for (int block = 0; block < blocks; block++) {
        if (ITEM < 64) {
            Block w;
            decode_row(panels, blocks, decoded, block, &w);
            float inverse = IS_SHORT ? weight_factors[decoded].y : 0;
            UNROLLED for (int column = 0; column < 32; column++) weights[column][ITEM] = weight_of(&w, column, inverse);
        } else
            for (int input = ITEM / 32 - 2; input < 32; input += 2) {
                int token = min(first + input, count - 1);
                float x = ROW(rows, token)[block * 32 + ITEM % 32];
                inputs[input][ITEM % 32] = input_of(x, IS_SHORT ? factors[token].y : 0);
            }
        MEET;
        for (int column = 0; column < 32; column++)
            EACH_OF_FOUR(t) EACH_OF_FOUR(r)
                totals[t][r] = ADD_PRODUCT(weights[column][own_rows + r * PANEL], inputs[own_inputs + t][column], totals[t][r]);
        MEET;
    }
    EACH_OF_FOUR(t) EACH_OF_FOUR(r) {
        int token = first + own_inputs + t, row = first_row + own_rows + r * PANEL;
        if (token < count && row < panel_count * PANEL) {
            float result = (float)totals[t][r];
            if (IS_SHORT) result *= weight_factors[row].x * factors[token].x;
            result += bias[row];
            ROW(out, token)[row] = add ? result + ROW(out, token)[row] : result;
        }
    }
}
