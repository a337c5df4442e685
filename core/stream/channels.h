/* Kubernetes' channels in a WebSocket: the first byte of each message names its channel. It does no I/O. */
#ifndef KF_STREAM_CHANNELS_H
#define KF_STREAM_CHANNELS_H

#include "http/bytes.h"
#include "stream/stream.h"

#include <wslay/wslay.h>

#define KF_WSLAY_FUNCTIONS(X)                                                                                \
    X(wslay_event_context_client_init)                                                                       \
    X(wslay_event_context_free)                                                                              \
    X(wslay_event_config_set_no_buffering)                                                                   \
    X(wslay_event_config_set_max_recv_msg_length)                                                            \
    X(wslay_frame_context_init)                                                                              \
    X(wslay_frame_context_free)                                                                              \
    X(wslay_frame_send)                                                                                      \
    X(wslay_event_recv)                                                                                      \
    X(wslay_event_send)                                                                                      \
    X(wslay_event_set_error)                                                                                 \
    X(wslay_event_want_read)                                                                                 \
    X(wslay_event_get_close_received)

enum { KF_MAX_FRAME = 16 << 20 };

typedef enum kf_protocol {
    KF_EXEC,         /* channels 1 and 2 are the outputs, and 3 has a Status */
    KF_PORT_FORWARD, /* channel 0 is the output, and 1 has an error's text. Both begin with the port */
} kf_protocol;

typedef enum kf_channels_state {
    KF_CHANNELS_OPEN,
    KF_CHANNELS_CLOSED, /* in good order */
    KF_CHANNELS_BROKEN,
    KF_CHANNELS_OVERSIZED,
    KF_CHANNELS_NO_MEMORY,
} kf_channels_state;

enum { KF_OUTPUT, KF_ERRORS, KF_REPORT, KF_DESTINATIONS };

/* All zeros can be freed. */
typedef struct kf_channels {
    kf_channels_state state;
    kf_bytes received[KF_DESTINATIONS], outgoing;
    uint64_t pings, pongs; /* how many were sent, and how many of those were answered */

    struct {
        KF_WSLAY_FUNCTIONS(KF_FUNCTION_POINTER)
    } lib;
    wslay_event_context_ptr context;
    kf_protocol protocol;
    const char *input; /* during kf_channels_receive */
    size_t input_size;
    size_t to_skip[KF_DESTINATIONS];
    uint8_t mask[4]; /* of the frame that is being sent */
    int channel;     /* of the message that is arriving, or -1 before its first byte */
    bool is_in_control_frame;
} kf_channels;

void kf_channels_init(lua_State *L, kf_channels *c, kf_protocol protocol);
void kf_channels_free(kf_channels *c);

/* Adds to `received`, and any answer to `outgoing`. */
void kf_channels_receive(kf_channels *c, const char *data, size_t size);

/* These add to `outgoing`. A message begins with its channel. */
void kf_channels_send(kf_channels *c, const char *message, size_t size);
void kf_channels_close_input(kf_channels *c);
void kf_channels_ping(kf_channels *c);

#endif
