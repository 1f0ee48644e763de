package wire

import (
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// domain is that of the ErrorInfo which carries a Reason.
const domain = "lockstep"

// Reason says why a call is Unavailable. An error with none comes from the transport.
//
// Clients of protocol level 1 go by the message instead. So a server's messages must go on beginning with "the server ",
// and that of NoEtcd with "the server cannot reach etcd".
type Reason string

// The reasons.
const (
	// NoEtcd means that a server turned the call away unread, so that nothing of it was carried out.
	NoEtcd Reason = "NO_ETCD"
	// CannotServe means that a server was reached and could not finish the call, which may have been carried out in part.
	CannotServe Reason = "CANNOT_SERVE"
	// NoAnswer means that the client gave up on a silent server.
	NoAnswer Reason = "NO_ANSWER"
	// OtherCA means that the client did not trust a server which says that it has an earlier or a later CA of the same fleet.
	OtherCA Reason = "OTHER_CA"
)

// Errorf returns an error with the code Unavailable and this reason.
func (r Reason) Errorf(format string, args ...any) error {
	plain := status.New(codes.Unavailable, fmt.Sprintf(format, args...))
	detailed, err := plain.WithDetails(&errdetails.ErrorInfo{Domain: domain, Reason: string(r)})
	if err != nil {
		return plain.Err()
	}
	return detailed.Err()
}

// ReasonOf returns an error's reason, or "".
func ReasonOf(err error) Reason {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			return Reason(info.GetReason())
		}
	}
	return ""
}
