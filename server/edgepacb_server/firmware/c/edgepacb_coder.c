/* The range coder. The stream is a number in [0, 1), and each bit narrows an interval around it. */

#include "edgepacb_internal.h"

#define WINDOW ((uint64_t)1 << 32)
#define NARROWEST (WINDOW >> 8)

/* The chance of a 1, out of 65536, where its odds are (33/32)^k. */
static const uint16_t chances[] = {
    32768, 33272, 33776, 34279, 34782, 35283, 35784, 36283, 36781, 37276, 37770, 38261, 38750, 39236, 39719, 40198,
    40675, 41148, 41617, 42083, 42544, 43001, 43454, 43902, 44346, 44785, 45219, 45647, 46071, 46489, 46903, 47310,
    47712, 48109, 48500, 48885, 49264, 49637, 50005, 50367, 50722, 51072, 51416, 51754, 52086, 52412, 52732, 53046,
    53354, 53656, 53953, 54243, 54528, 54807, 55080, 55348, 55610, 55866, 56117, 56362, 56602, 56837, 57067, 57291,
    57510, 57725, 57934, 58138, 58338, 58532, 58723, 58908, 59089, 59266, 59438, 59606, 59770, 59930, 60086, 60237,
    60385, 60530, 60670, 60807, 60940, 61070, 61196, 61319, 61439, 61556, 61669, 61779, 61887, 61992, 62093, 62192,
    62289, 62382, 62473, 62562, 62648, 62732, 62813, 62892, 62969, 63044, 63117, 63188, 63256, 63323, 63388, 63451,
    63512, 63572, 63629, 63685, 63740, 63793, 63844, 63894, 63943, 63990, 64036, 64080, 64123, 64165, 64206, 64245,
    64284, 64321, 64357, 64392, 64426, 64459, 64491, 64523, 64553, 64582, 64611, 64638, 64665, 64691, 64716, 64741,
    64765, 64788, 64810, 64832, 64853, 64874, 64893, 64913, 64931, 64950, 64967, 64984, 65001, 65017, 65032, 65048,
    65062, 65076, 65090, 65104, 65117, 65129, 65142, 65153, 65165, 65176, 65187, 65197, 65208, 65218, 65227, 65236,
    65245, 65254, 65263, 65271, 65279, 65287, 65294, 65301, 65309, 65315, 65322, 65328, 65335, 65341, 65347, 65352,
    65358, 65363, 65368, 65374, 65378, 65383, 65388, 65392, 65397, 65401, 65405, 65409, 65413, 65416, 65420, 65423,
    65427, 65430, 65433, 65436, 65439, 65442, 65445, 65448, 65451, 65453, 65456, 65458, 65460, 65463, 65465, 65467,
    65469, 65471, 65473, 65475, 65477, 65479, 65480, 65482, 65484, 65485, 65487, 65488, 65490, 65491, 65492, 65494,
    65495, 65496, 65497, 65498, 65500, 65501, 65502, 65503, 65504, 65505, 65506, 65507, 65507, 65508, 65509, 65510,
    65511, 65511, 65512, 65513, 65514, 65514, 65515, 65515, 65516, 65517, 65517, 65518, 65518, 65519, 65519, 65520,
    65520, 65521, 65521, 65522, 65522, 65522, 65523, 65523, 65524, 65524, 65524, 65525, 65525, 65525, 65526, 65526,
    65526, 65527, 65527, 65527, 65527, 65528, 65528, 65528, 65528, 65528, 65529, 65529, 65529,
};

epb_coder epb_start(uint8_t *payload, size_t length)
{
    epb_coder coder = {payload, length, 0, 0, WINDOW, false};
    return coder;
}

/* Bytes past the payload are not kept. They matter only while all are 0xFF, and so would pass a carry on. */
static void shift_out(epb_coder *coder)
{
    uint8_t byte = (uint8_t)(coder->low >> 24);
    bool carry = coder->low >= WINDOW;
    if (carry && !coder->finished) {
        size_t at = coder->at < coder->length ? coder->at : coder->length;
        while (++coder->payload[--at] == 0)
            continue;
    }
    if (coder->at < coder->length)
        coder->payload[coder->at] = byte;
    else if (byte != 0xFF || (carry && coder->at > coder->length))
        coder->finished = true;
    coder->at++;
    coder->low = coder->low << 8 & (WINDOW - 1);
    coder->range <<= 8;
}

static void write_plain_bit(epb_coder *coder, bool bit)
{
    coder->range >>= 1;
    if (bit)
        coder->low += coder->range;
    if (coder->range == NARROWEST)
        shift_out(coder);
}

/* A number of the header, in a signed exponential Golomb code. */
void epb_write_number(epb_coder *coder, int64_t number)
{
    uint64_t code = number > 0 ? 2 * (uint64_t)number : 2 * (uint64_t)-number + 1, top = 1;
    for (; top <= code / 2; top *= 2)
        write_plain_bit(coder, 0);
    for (; top; top /= 2)
        write_plain_bit(coder, code & top);
}

/* An adaptive bit, whose log-odds are the sum of two weights. A 1 takes the lower part of the interval. */
void epb_write_bit(epb_coder *coder, bool bit, int32_t *weight, int32_t *other_weight, int limit)
{
    int32_t odds = (*weight + *other_weight) >> 12;
    int32_t chance = odds >= 0 ? chances[odds < limit ? odds : limit] : 65536 - chances[-odds < limit ? -odds : limit];
    uint64_t split = coder->range * (uint32_t)chance >> 16;
    if (bit) {
        coder->range = split;
    } else {
        coder->low += split;
        coder->range -= split;
    }
    while (coder->range < NARROWEST)
        shift_out(coder);
    int32_t correction = ((65536 * bit - chance) * EPB_RATE + 2048) >> 12;
    *weight += correction;
    *other_weight += correction;
}

/* After the last bit. A stream that ends early is filled up with zeros. */
void epb_finish(epb_coder *coder)
{
    while (!coder->finished)
        shift_out(coder);
}
