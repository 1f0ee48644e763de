package budget

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// maxParts bounds the messages within a request. Each can be two bytes on the wire, and a hundred times that once decoded.
	maxParts = 100_000
	partSize = 200
)

// Unmarshal decodes a request, unless it has too many parts.
func Unmarshal(data []byte, req proto.Message) error {
	if parts(data, req.ProtoReflect().Descriptor()) > maxParts {
		return status.Errorf(codes.ResourceExhausted,
			"an input has at most %d files, local files and pins; apply it in several parts", maxParts)
	}
	if err := proto.Unmarshal(data, req); err != nil {
		return status.Errorf(codes.InvalidArgument, "the pieces do not add up to one %s: %v", proto.MessageName(req).Name(), err)
	}
	return nil
}

// parts counts the messages and the items of lists within a serialized one. It stops at what is malformed, which decoding then reports.
func parts(data []byte, of protoreflect.MessageDescriptor) (count int) {
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if field := of.Fields().ByNumber(number); field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tag:])
			count += 1 + parts(inner, field.Message())
		} else if field != nil && field.IsList() {
			count++
		}
		data = data[size:]
	}
	return count
}

// Size is about how much memory a decoded request takes.
func Size(req *pb.ApplyRequest) int {
	count := len(req.GetManifests()) + len(req.GetPins()) + len(req.GetSkippedFiles())
	for _, manifest := range req.GetManifests() {
		count += len(manifest.GetLocalFiles())
	}
	return proto.Size(req) + count*partSize
}

// Codec returns gRPC's usual codec, with Unmarshal for the plans and applies that come in one message.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

type codec struct{ encoding.CodecV2 }

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch req := v.(type) {
	case *pb.ApplyRequest:
		return Unmarshal(data.Materialize(), req)
	case *pb.PlanRequest:
		return Unmarshal(data.Materialize(), req)
	}
	return c.CodecV2.Unmarshal(data, v)
}
