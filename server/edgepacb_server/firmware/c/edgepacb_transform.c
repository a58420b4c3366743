/* From planes of samples to coefficients, in place: the wavelet or the cosine transform, then any learned basis. */

#include "edgepacb_internal.h"

static void turn(float *first, float *second, float cosine, float sine)
{
    float a = *first, b = *second;
    *first = cosine * a + sine * b;
    *second = cosine * b - sine * a;
}

/* The wavelet is CDF 9/7. Its four lifting steps change the odd and the even samples in turn. */
static void lift(float *samples, int count, int step)
{
    static const float weights[] = {-1.586134342f, -0.05298011854f, 0.8829110762f, 0.4435068522f};
    for (int pass = 0; pass < 4 && count > 1; pass++) {
        for (int i = 1 - pass % 2; i < count; i += 2) {
            int before = i > 0 ? i - 1 : 1, after = i + 1 < count ? i + 1 : i - 1; /* an end is a mirror */
            samples[i * step] += (samples[before * step] + samples[after * step]) * weights[pass];
        }
    }
}

/* Columns are sorted, low half first, and rows stay interleaved. */
static void wavelet_level(float *plane, int level)
{
    int rows = ((EPB_HEIGHT - 1) >> level) + 1, columns = ((EPB_WIDTH - 1) >> level) + 1, pitch = EPB_WIDTH << level;
    for (int y = 0; y < rows; y++) {
        float *row = plane + y * pitch;
        for (int x = 0; x < columns; x++)
            epb.step.spare[x] = row[x];
        lift(epb.step.spare, columns, 1);
        for (int x = 0; x < columns; x++)
            row[x / 2 + x % 2 * ((columns + 1) / 2)] = epb.step.spare[x];
    }
    for (int x = 0; x < columns && rows > 1; x++)
        lift(plane + x, rows, pitch);
}

/* The DCT-IV, or for the last block the DCT-II. */
static void cosine_block(float *block, bool last)
{
    enum { TURN = 8 * EPB_WIDTH };
    for (int k = 0; k < EPB_WIDTH; k++) {
        int frequency = 2 * k + !last, angle = frequency;
        float total = 0;
        for (int n = 0; n < EPB_WIDTH; n++) {
            total += block[n] * (frequency ? epb_cosines[angle <= TURN / 2 ? angle : TURN - angle] : EPB_MEAN_FACTOR);
            angle += 2 * frequency - (angle + 2 * frequency >= TURN ? TURN : 0);
        }
        epb.step.spare[k] = total;
    }
    for (int k = 0; k < EPB_WIDTH; k++)
        block[k] = epb.step.spare[k];
}

/* Each row is a block of the window. The samples around each joint are folded into an even part and an odd one. */
static void cosine_transform(float *plane)
{
    for (int joint = EPB_WIDTH; joint < EPB_AREA; joint += EPB_WIDTH)
        for (int i = 0, middle = EPB_WIDTH / 2; i < middle; i++)
            turn(&plane[joint + i], &plane[joint - 1 - i], epb_window[middle + i], epb_window[middle - 1 - i]);
    for (int y = 0; y < EPB_HEIGHT; y++)
        cosine_block(plane + y * EPB_WIDTH, y == EPB_HEIGHT - 1);
}

static float from_float16(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? (float)(1024 + fraction) * (float)(1 << (exponent - 1)) : (float)fraction;
    return size * (bits >> 15 ? -0x1p-24f : 0x1p-24f);
}

/* Take away each coefficient's mean, turn pairs of them apart, and sort them by the size to expect. */
static void apply_basis(float *spare)
{
    for (const epb_band *band = epb_bands; band < epb_bands + EPB_BANDS; band++) {
        for (int i = 0; i < (int)(band->height * band->width); i++) {
            int at = band->start + i / band->width * band->pitch + i % band->width;
            spare[at] = epb.values[at] * band->gain - from_float16(epb_means[at]);
        }
    }
    for (const uint8_t *packed = epb_turns; packed < epb_turns + 4 * EPB_TURNS; packed += 4) {
        int first = packed[0] << 4 | packed[1] >> 4, second = (packed[1] & 15) << 8 | packed[2];
        bool negative = packed[3] >= 128;
        const float *angle = &epb_angles[2 * (negative ? 256 - packed[3] : packed[3])];
        turn(&spare[first], &spare[second], angle[0], negative ? -angle[1] : angle[1]);
    }
    for (int i = 0; i < EPB_BASIS; i++)
        epb.values[epb_places[i]] = spare[i];
}

void epb_transform(void)
{
    for (int channel = 0; channel < EDGEPACB_CHANNELS; channel++) {
        for (int level = 0; level < EPB_LEVELS; level++)
            wavelet_level(&epb.values[channel * EPB_AREA], level);
        if (EPB_COSINE)
            cosine_transform(&epb.values[channel * EPB_AREA]);
    }
    if (EPB_BASIS > 0)
        apply_basis(epb.step.spare);
}
