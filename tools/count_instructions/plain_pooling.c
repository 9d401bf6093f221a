/* Pools one f32 image for pooling.py, which defines the problem as macros.
 *
 * The argument says how: 0 not at all, 1 by the loop that anyone would write, 2 by the exported
 * kernel, and 3 both ways, with exit status 1 if they disagree.
 */
#include <math.h>
#include <stdio.h>

#include "pool.h"

#if CHANNELS_LAST
#define AT(c, y, x, rows, cols) (((y) * (cols) + (x)) * C + (c))
#define EACH_OUTPUT \
    for (int y = 0; y < OH; y++) for (int x = 0; x < OW; x++) for (int c = 0; c < C; c++)
#else
#define AT(c, y, x, rows, cols) (((c) * (rows) + (y)) * (cols) + (x))
#define EACH_OUTPUT \
    for (int c = 0; c < C; c++) for (int y = 0; y < OH; y++) for (int x = 0; x < OW; x++)
#endif

float src[C * H * W], plain[C * OH * OW], ours[C * OH * OW];
_Alignas(64) char scratch[POOL_SCRATCH_BYTES + 1];

static void plain_loop(void) {
    EACH_OUTPUT {
        float result = IS_MAX ? -INFINITY : 0;
        int count = 0;
        for (int i = y * STRIDE - PAD; i < y * STRIDE - PAD + KERNEL; i++) {
            for (int j = x * STRIDE - PAD; j < x * STRIDE - PAD + KERNEL; j++) {
                if (i < 0 || i >= H || j < 0 || j >= W) continue;
                float value = src[AT(c, i, j, H, W)];
                result = IS_MAX ? (value > result ? value : result) : result + value;
                count++;
            }
        }
        if (!IS_MAX) result /= COUNTS_PADDING ? KERNEL * KERNEL : count;
        plain[AT(c, y, x, OH, OW)] = result;
    }
}

int main(int argc, char **argv) {
    int how = argv[argc - 1][0] - '0';
    if (fread(src, sizeof src, 1, stdin) != 1) return 2;
    if (how & 1) plain_loop();
    if (how & 2) pool(src, ours, scratch, 0, 1);
    for (int i = 0; how == 3 && i < C * OH * OW; i++)
        if (!(fabsf(plain[i] - ours[i]) < 1e-5f)) return 1;
    return 0;
}
