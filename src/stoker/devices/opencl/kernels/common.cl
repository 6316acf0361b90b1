// What every program starts with. Each sum of floats here keeps the order of the CPU's kernel of that name.
// A grid has one dimension, which each kernel splits by itself.

#define ITEMS 64  // of a work-group, but for the matmuls
#define ITEM ((int)get_local_id(0))
#define GROUP ((int)get_group_id(0))
#define MEET barrier(CLK_LOCAL_MEM_FENCE)
#define UNROLLED _Pragma("unroll")
// PoCL loses track of local memory that is passed to a function, unless that is inlined at once.
#define HELPER static __attribute__((always_inline))
#define PANEL 16
#define SMALLEST_PEAK 1e-30f

#define ROWS(name) global float *name, int name##_stride
#define ROW(name, row) (name + (size_t)(row) * name##_stride)

// A matmul's input, row by row: its codes or floats, each block's step, and the sum of each 16 codes.
#define ENCODED global uint *words, global float *steps, global int *sums, int columns

// Pages lie in slabs. A page's number has its slab above bit 24.
#define EACH_SLAB(DO) \
    DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)
#define SLAB_PARAMETER(n) global uchar *slab##n,
#define SLAB_CHOICE(n) slab == n ? slab##n :
#define PAGES EACH_SLAB(SLAB_PARAMETER) long page_bytes, long layer_offset
#define FIND_LAYER(name, number) \
    global uchar *name; \
    { \
        int slab = (number) >> 24; \
        name = (EACH_SLAB(SLAB_CHOICE) slab0) + ((number) & 0xFFFFFF) * page_bytes + layer_offset; \
    }

// As on the CPU, these give `b` if either is NaN.
HELPER float larger(float a, float b) { return a > b ? a : b; }
HELPER float smaller(float a, float b) { return a < b ? a : b; }

// Compared as integers, NaN is the largest.
HELPER int magnitude(float x) { return as_int(x) & 0x7FFFFFFF; }

// The greatest common divisor with a power of two.
HELPER int lanes_of(int size, int most) { return min(size & -size, most); }

// Adds the high half to the low half until one is left. It has room for 32.
// As one nested loop, it would keep the lanes in a GPU's slow memory.
#define FOLD(span) \
    if (span < count) UNROLLED for (int lane = 0; lane < span; lane++) lanes[lane] += lanes[lane + span];
HELPER float folded(float *lanes, int count) {
    FOLD(16) FOLD(8) FOLD(4) FOLD(2) FOLD(1)
    return lanes[0];
}

// Of the first `count` items' own, for the whole group.
HELPER float group_sum(float own, int count, local float *room) {
    float lanes[32];
    MEET;
    room[ITEM] = own;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // callers then overwrite what others have read
    UNROLLED for (int lane = 0; lane < 32; lane++) lanes[lane] = room[lane];
    return folded(lanes, count);
}

HELPER float sum_of_squares(global const float *row, int length, int lanes, local float *room) {
    float own = 0;
    if (ITEM < lanes)
        for (int column = ITEM; column < length; column += lanes) own = fma(row[column], row[column], own);
    return group_sum(own, lanes, room);
}

// `squares - squares` turns an overflow into NaN.
HELPER float inverse_rms(float squares, int width, float epsilon) {
    return 1 / sqrt(squares / (float)width + epsilon) + (squares - squares);
}

#define PAIRS int pairs, int neighbours, int sections

// One head, normed if it has weights, times `factor`, and turned. Zeros fill it up to `padded`.
HELPER void prepare_head(local float *work, int size, int padded, global const float *head,
                         global const float *weights, float epsilon, float factor, PAIRS,
                         global const float *angles, local float *room) {
    float squares = sum_of_squares(head, weights ? size : 0, lanes_of(size, 16), room);
    if (weights) factor = inverse_rms(squares, size, epsilon) * factor;
    for (int place = ITEM; place < padded; place += ITEMS) {
        float x = place < size ? head[place] * factor : 0;
        work[place] = weights && place < size ? x * weights[place] : x;
    }
    MEET;
    int each = pairs / sections;
    for (int pair = ITEM; pair < each * sections; pair += ITEMS) {
        int first = neighbours ? 2 * pair : pair + pair / each * each, second = first + (neighbours ? 1 : each);
        float x = work[first], y = work[second], cosine = angles[pair], sine = angles[pairs + pair];
        work[first] = fma(x, cosine, y * -sine);
        work[second] = fma(y, cosine, x * sine);
    }
    MEET;
}
