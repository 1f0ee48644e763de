package ui

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	maxRequest  = 32 << 10
	callTimeout = time.Minute
)

var encoding = protojson.MarshalOptions{EmitDefaultValues: true}

// calls is all that the page may ask. Each check keeps a call to the form in which the page makes it.
func (s *Server) calls() map[string]http.Handler {
	api := s.fleet.Admin()
	return map[string]http.Handler{
		"feed":         http.HandlerFunc(s.feed),
		"ListNodes":    proxy(api.ListNodes, named[*pb.ListNodesRequest]),
		"ListEvents":   proxy(api.ListEvents, func(r *pb.ListEventsRequest) bool { return r.GetNode() != "" }),
		"DiffRevision": proxy(api.DiffRevision, func(r *pb.DiffRevisionRequest) bool { return r.GetContents() == pb.Disclosure_DISCLOSURE_UNSPECIFIED }),
		"PausePool":    proxy(api.PausePool, named[*pb.PausePoolRequest]),
		"ResumePool":   proxy(api.ResumePool, named[*pb.ResumePoolRequest]),
		"ApprovePool":  proxy(api.ApprovePool, func(r *pb.ApprovePoolRequest) bool { return r.GetTarget() != "" && r.GetStep() > 0 }),
		"Undo":         proxy(api.Undo, func(r *pb.UndoRequest) bool { return r.GetTo() > 0 && r.GetIfRevision() > 0 && !r.GetForce() }),
		"UndoConfigs":  proxy(api.UndoConfigs, func(r *pb.UndoConfigsRequest) bool { return narrow(r) && r.GetIfRevision() > 0 }),
		"PlanUndo": proxy(api.PlanUndo, func(r *pb.PlanUndoRequest) bool {
			return narrow(r.GetUndo()) && r.GetContents() == pb.Disclosure_DISCLOSURE_UNSPECIFIED
		}),
	}
}

func narrow(r *pb.UndoConfigsRequest) bool {
	return len(r.GetConfigs()) > 0 && r.GetTo() > 0 && !r.GetForce()
}

func named[Req interface{ GetName() string }](req Req) bool { return req.GetName() != "" }

// proxy passes one call on, in the API's own JSON. An error is plain text. Its status is 500 or more unless the server
// refused the call, which tells the page that a change may have been made.
func proxy[Req, Resp proto.Message](call func(context.Context, Req, ...grpc.CallOption) (Resp, error), allowed func(Req) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var req Req
		req = req.ProtoReflect().New().Interface().(Req)
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
		if errors.Join(err, protojson.Unmarshal(body, req)) != nil || !allowed(req) {
			http.Error(w, "the page makes no such request; use the command line", http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		resp, err := call(ctx, req)
		if err == nil {
			body, err = encoding.Marshal(resp)
		}
		switch status.Code(err) {
		case codes.OK:
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(body) // The browser has gone.
		case codes.DeadlineExceeded:
			http.Error(w, "the server did not answer in time", http.StatusGatewayTimeout)
		case codes.Unavailable, codes.Canceled, codes.Internal, codes.Unknown:
			http.Error(w, status.Convert(err).Message(), http.StatusBadGateway)
		default:
			http.Error(w, status.Convert(err).Message(), http.StatusUnprocessableEntity)
		}
	})
}
