// From rows to rows. Unless a kernel says otherwise, a group has one row.

// An item for each number.
kernel void scale_rows(ROWS(rows), int count, float factor, int is_cap) {
    size_t index = get_global_id(0);
    if (index >= (size_t)count * rows_stride) return;
    float x = rows[index];
    rows[index] = is_cap ? cpu_tanh(x / factor) * factor + (x - x) : x * factor;
}

kernel void clamp_rows(ROWS(rows), int count, float least, float most, ROWS(out)) {
    size_t index = get_global_id(0);
    if (index < (size_t)count * rows_stride) out[index] = smaller(most, larger(least, rows[index]));
}

kernel void gather_rows(ROWS(rows), global const int *indices, int first, int width, ROWS(out)) {
    global const float *source = ROW(rows, indices ? indices[GROUP] : GROUP) + first;
    for (int column = ITEM; column < out_stride; column += ITEMS)
        ROW(out, GROUP)[column] = column < width ? source[column] : 0;
}

// `places` has each given row's token, its start in `given`, and its width.
kernel void splice_rows(global const int *places, global const float *given, int part, int width, ROWS(out)) {
    global const int *place = places + 3 * GROUP;
    if ((part + 1) * width > place[2]) return;
    global float *row = ROW(out, place[0]);
    for (int column = ITEM; column < width; column += ITEMS) {
        float x = given[place[1] + part * width + column];
        row[column] = part ? row[column] + x : x;
    }
}

kernel void norm_rows(ROWS(rows), int width, global const float *weights, float epsilon, int add, ROWS(out)) {
    local float room[ITEMS];
    global float *row = ROW(rows, GROUP), *result = ROW(out, GROUP);
    float factor = inverse_rms(sum_of_squares(row, rows_stride, 32, room), width, epsilon);
    for (int column = ITEM; column < (width + 15) / 16 * 16; column += ITEMS) {
        float normed = row[column] * factor * weights[column];
        result[column] = add ? result[column] + normed : normed;
    }
}

kernel void layer_norm(ROWS(rows), int width, global const float *weights, global const float *bias,
                       float epsilon, ROWS(out)) {
    local float room[ITEMS];
    global float *row = ROW(rows, GROUP);
    float sum = 0, squares = 0;
    if (ITEM < 32)
        for (int column = ITEM; column < rows_stride; column += 32) sum += row[column];
    float mean = group_sum(sum, 32, room) / (float)width;
    if (ITEM < 32)
        for (int column = ITEM; column < width; column += 32)
            squares = fma(row[column] - mean, row[column] - mean, squares);
    float factor = inverse_rms(group_sum(squares, 32, room), width, epsilon);
    for (int column = ITEM; column < rows_stride; column += ITEMS) {
        float centred = column < width ? row[column] - mean : 0;
        ROW(out, GROUP)[column] = fma(centred * factor, weights[column], bias[column]);
    }
}

kernel void normalise_rows(ROWS(rows), float largest_factor) {
    local float room[ITEMS];
    global float *row = ROW(rows, GROUP);
    float factor = smaller(largest_factor, inverse_rms(sum_of_squares(row, rows_stride, 32, room), 1, 0));
    for (int column = ITEM; column < rows_stride; column += ITEMS) row[column] *= factor;
}

kernel void pool_rows(ROWS(rows), global const int *bounds, int takes_largest, ROWS(out)) {
    int first = bounds[GROUP], stop = bounds[GROUP + 1];
    for (int column = ITEM; column < rows_stride; column += ITEMS) {
        float pooled = ROW(rows, first)[column];
        for (int token = first + 1; token < stop; token++) {
            float x = ROW(rows, token)[column];
            pooled = !takes_largest ? pooled + x : isnan(x) ? x : larger(x, pooled);
        }
        ROW(out, GROUP)[column] = takes_largest ? pooled : pooled / (float)(stop - first);
    }
}

// A group for each head of each row.
kernel void gate_heads(ROWS(rows), int heads, int size, global const float *weights, float epsilon, ROWS(gate),
                       ROWS(out)) {
    local float room[ITEMS];
    int token = GROUP / heads, first = GROUP % heads * size;
    global const float *head = ROW(rows, token) + first;
    float factor = inverse_rms(sum_of_squares(head, size, lanes_of(size, 16), room), size, epsilon);
    for (int place = ITEM; place < size; place += ITEMS)
        ROW(out, token)[first + place] =
            head[place] * factor * weights[place] * cpu_silu(ROW(gate, token)[first + place]);
}
