/* A packet: a check, the level of the noise, and the start of the frame's embedded code. */

#include "edgepacb_internal.h"

enum { CHECK_BYTES = 2, HEADER_BYTES = 3, LOUDEST = 254 };

epb_memory epb;

/* The mean squared error, rounded up to the policy's steps. A float's upper bits stand for its logarithm. */
static uint8_t noise_level(double sigma2)
{
    union {
        float value;
        uint32_t bits;
    } noise;
    if (!(sigma2 > 0))
        return 0;
    noise.value = (float)(sigma2 < 3e38 ? sigma2 : 3e38);
    int32_t code = (int32_t)((noise.bits + 0x7FFF) >> 15);
    uint8_t level = code > 0;
    while (level > 0 && level < LOUDEST && EPB_LEVEL_START + level * EPB_LEVEL_STEP < code)
        level++;
    return level;
}

/* CRC-16 with the polynomial 0x1021. Its start names the policy. */
static uint16_t check_of(const uint8_t *bytes, size_t count)
{
    uint16_t check = EPB_CHECK_START;
    for (size_t i = 0; i < count; i++) {
        check ^= (uint16_t)(bytes[i] << 8);
        for (int bit = 0; bit < 8; bit++)
            check = (uint16_t)(check << 1 ^ (check & 0x8000 ? 0x1021 : 0));
    }
    return check;
}

size_t edgepacb_encode(const void *frame, uint8_t *packet, size_t cap)
{
    size_t length = cap < EDGEPACB_PACKET_BYTES ? cap : EDGEPACB_PACKET_BYTES;
    if (length <= HEADER_BYTES)
        return 0;
    epb_coder coder = epb_start(packet + HEADER_BYTES, length - HEADER_BYTES);
    double unit = epb_load(frame, &coder), sigma2 = DBL_MAX; /* as it stays if the frame's header fills the payload */
    if (unit == 0)
        return 0;
    if (coder.at < coder.length) {
        epb_transform();
        sigma2 = EPB_RATIO * (unit * unit) * (double)epb_walk(&coder);
    }
    packet[CHECK_BYTES] = noise_level(sigma2);
    uint16_t check = check_of(packet + CHECK_BYTES, length - CHECK_BYTES);
    packet[0] = (uint8_t)(check >> 8);
    packet[1] = (uint8_t)check;
    return length;
}
