// What happens to a row before a matmul. It needs `gated(gate, up)`.

// Normed if there are `weights`, or gated if there is `up`. A `block` of 0 leaves floats.
// `shares` groups have a row, and take 256 columns at a time.
kernel void encode(ROWS(rows), int width, global const float *weights, float epsilon, global const float *up,
                   int block, float pair_share, int is_lopsided, int shares, ENCODED) {
    local float room[ITEMS];
    local int2 peaks[ITEMS];
    local int fours[ITEMS];
    int token = GROUP / shares, members = max(block, 4) / 4;
    global const float *row = ROW(rows, token);
    float factor = inverse_rms(sum_of_squares(row, weights ? columns : 0, 32, room), width, epsilon);
    for (int first = GROUP % shares * 256; first < columns; first += shares * 256) {
        int column = first + 4 * ITEM, is_inside = column < columns;
        size_t place = (size_t)token * columns + column;
        float x[4];
        int2 sides = 0;  // the bits of the largest number above zero, and of the largest below
        int sum = 0;
        UNROLLED for (int i = 0; i < 4; i++) {
            x[i] = is_inside ? row[column + i] : 0;
            if (is_inside && weights) x[i] = x[i] * factor * weights[column + i];
            if (is_inside && up) x[i] = gated(x[i], up[place + i]);
            if (is_inside && !block) words[place + i] = as_uint(x[i]);
            sides = max(sides, (int2)(as_int(x[i]), as_int(x[i]) ^ INT_MIN));
        }
        if (pair_share > 0)
            sides = max(sides, max(magnitude((x[0] + x[1]) * pair_share), magnitude((x[2] + x[3]) * pair_share)));
        peaks[ITEM] = sides;
        MEET;
        for (int member = 0; member < members; member++) sides = max(sides, peaks[(ITEM & -members) + member]);
        int peak = max(sides.x, sides.y);
        float top = !is_lopsided ? 127 : sides.x > sides.y ? -128 : 128;
        if (is_lopsided) peak = max(peak, magnitude(as_float(min(sides.x, sides.y)) * (128.0f / 112)));
        float inverse = as_float(peak) > SMALLEST_PEAK ? top / as_float(peak) : 0;
        uint word = 0;
        UNROLLED for (int i = 0; i < 4; i++) {
            int code = cpu_nearest(x[i] * inverse);
            word |= (uint)(code & 255) << 8 * i;
            sum += (char)code;
        }
        fours[ITEM] = sum;
        MEET;
        if (is_inside && block) {
            words[place / 4] = word;
            if (ITEM % 4 == 0) sums[place / 16] = sum + fours[ITEM + 1] + fours[ITEM + 2] + fours[ITEM + 3];
            if (ITEM % members == 0) steps[(size_t)token * (columns / block) + column / block] = as_float(peak) / top;
        }
    }
}

// An item for each number.
kernel void activate(ROWS(rows), int count, global const float *times) {
    size_t index = get_global_id(0);
    if (index < (size_t)count * rows_stride) rows[index] = gated(rows[index], times ? times[index] : 1);
}
