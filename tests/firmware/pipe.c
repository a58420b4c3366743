/* For each frame on standard input, and each cap in the arguments, write a packet's length and its bytes. */

#include <stdio.h>
#include <stdlib.h>

#include "edgepacb.h"

int main(int count, char **arguments)
{
    static edgepacb_sample frame[EDGEPACB_SAMPLES];
    if (edgepacb_self_test())
        return 1;
    while (fread(frame, sizeof frame, 1, stdin)) {
        for (int i = 1; i < count; i++) {
            size_t cap = strtoul(arguments[i], NULL, 10);
            uint8_t *packet = malloc(cap); /* no longer, so that the sanitiser sees any byte past the cap */
            uint32_t length = (uint32_t)edgepacb_encode(frame, packet, cap);
            fwrite(&length, sizeof length, 1, stdout);
            fwrite(packet, 1, length, stdout);
            free(packet);
        }
    }
    return 0;
}
