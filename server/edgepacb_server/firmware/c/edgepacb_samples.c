/* From a frame's samples to planes of floats. A wide frame is first brought to about the range of an 8-bit image. */

#include "edgepacb_internal.h"

enum { LENGTH = EDGEPACB_SAMPLES / EDGEPACB_CHANNELS, SPREAD_BITS = 6, OFFSET_STEP = 32 };
enum { FINEST_BITS = sizeof(edgepacb_sample) < 8 ? 8 * sizeof(edgepacb_sample) + 2 : 56 };

/* A frame's samples, channel after channel, less their centres and within (-1, 1). */
typedef struct {
    const edgepacb_sample *frame;
    double shrink;
    bool squared; /* each is taken less its channel's mean, and squared */
} terms;

static double power_of_two(int exponent)
{
    double power = 1;
    for (; exponent > 0; exponent--)
        power *= 2;
    for (; exponent < 0; exponent++)
        power /= 2;
    return power;
}

/* The least e for which a positive number is below 2^e. */
static int exponent_of(double number)
{
    int exponent = 0;
    for (; number >= 1; number /= 2)
        exponent++;
    for (; number < 0.5; number *= 2)
        exponent--;
    return exponent;
}

/* Ties go to the even one. A double of 2^52 or more is whole. */
static double nearest_whole(double number)
{
    double shift = number < 0 ? -0x1p52 : 0x1p52;
    return -0x1p52 < number && number < 0x1p52 ? number + shift - shift : number;
}

static double centred(const edgepacb_sample *frame, int index)
{
    int channel = index / LENGTH;
    double sample = (double)frame[index % LENGTH * EDGEPACB_CHANNELS + channel] - epb_centres[channel];
    return EPB_SCALED ? sample / epb_scales[channel] : sample;
}

static double term(const terms *of, int index)
{
    double value = centred(of->frame, index) * of->shrink;
    if (!of->squared)
        return value;
    value -= epb.step.means[index / LENGTH];
    return value * value;
}

/* In the order of numpy's pairwise sum, so that it rounds as the reference's does. */
static double sum(const terms *of, int first, int count)
{
    if (count > 128) {
        int half = count / 16 * 8;
        return sum(of, first, half) + sum(of, first + half, count - half);
    }
    double lane[8] = {0};
    int i = 0;
    for (; i < count / 8 * 8; i++)
        lane[i % 8] += term(of, first + i);
    double total = ((lane[0] + lane[1]) + (lane[2] + lane[3])) + ((lane[4] + lane[5]) + (lane[6] + lane[7]));
    for (; i < count; i++)
        total += term(of, first + i);
    return total;
}

/* The largest size of a centred sample, or -1 if the frame is beyond what can be scaled. */
static double peak_of(const edgepacb_sample *frame)
{
    double peak = 0;
    for (int i = 0; i < EDGEPACB_SAMPLES; i++) {
        double size = centred(frame, i);
        size = size < 0 ? -size : size;
        if (size <= peak)
            continue;
        if (!(size < 1e270))
            return -1;
        peak = size;
    }
    return peak == 0 || peak > 1e-270 ? peak : -1;
}

/* Find the channels' means, and give the exponent of the samples' deviation from them. */
static int spread_of(terms of)
{
    for (int channel = 0; channel < EDGEPACB_CHANNELS; channel++)
        epb.step.means[channel] = sum(&of, channel * LENGTH, LENGTH) / LENGTH;
    of.squared = true;
    double variance = sum(&of, 0, EDGEPACB_SAMPLES) / EDGEPACB_SAMPLES, least = power_of_two(-2 * FINEST_BITS);
    return (exponent_of(variance > least ? variance : least) + 1) >> 1;
}

static double load_wide(const edgepacb_sample *frame, epb_coder *coder)
{
    double peak = peak_of(frame);
    if (peak < 0)
        return 0;
    int size = peak > 0 ? exponent_of(peak) : 0;
    terms shrunk = {frame, power_of_two(-size), false};
    int change = size + spread_of(shrunk) - SPREAD_BITS - EPB_EXPONENT;
    if (-1 <= change && change <= 1) /* frames that are alike share one scale, and so their priors */
        change = 0;
    epb_write_number(coder, change);

    double unit = power_of_two(EPB_EXPONENT + change), per_unit = 1 / unit;
    double to_steps = power_of_two(size - EPB_EXPONENT - change) / OFFSET_STEP;
    for (int channel = 0; channel < EDGEPACB_CHANNELS; channel++) {
        double steps = nearest_whole(epb.step.means[channel] * to_steps);
        epb_write_number(coder, (int64_t)steps);
        double own_unit = epb_scales[channel] * unit, offset = epb_centres[channel] + steps * OFFSET_STEP * own_unit;
        for (int i = 0; i < EPB_AREA; i++) { /* a longer plane repeats its last sample */
            double sample = (double)frame[(i < LENGTH ? i : LENGTH - 1) * EDGEPACB_CHANNELS + channel] - offset;
            epb.values[channel * EPB_AREA + i] = (float)(EPB_SCALED ? sample / own_unit : sample * per_unit);
        }
    }
    return unit;
}

static double load_narrow(const edgepacb_sample *frame)
{
    for (int i = 0; i < EDGEPACB_SAMPLES; i++)
        epb.values[i % EDGEPACB_CHANNELS * EPB_AREA + i / EDGEPACB_CHANNELS] = (float)frame[i];
    return 1;
}

/* From red, green and blue to grey and two hues. */
static void mix_colours(float *planes)
{
    for (float *pixel = planes; pixel < planes + EPB_AREA; pixel++) {
        float red = pixel[0], green = pixel[EPB_AREA], blue = pixel[2 * EPB_AREA];
        for (int plane = 0; plane < 3; plane++) {
            const float *axis = &epb_colour_axes[3 * plane];
            pixel[plane * EPB_AREA] = axis[0] * red + axis[1] * green + axis[2] * blue;
        }
    }
}

double epb_load(const edgepacb_sample *frame, epb_coder *coder)
{
    double unit = EPB_WIDE ? load_wide(frame, coder) : load_narrow(frame);
    if (EPB_COLOUR)
        mix_colours(epb.values);
    return unit;
}
