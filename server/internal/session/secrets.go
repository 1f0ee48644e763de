package session

import (
	"context"
	"errors"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// errNotYourSecret is the same whether or not the secret exists.
const errNotYourSecret = refusal("that is not one of this node's secrets, or it has been set again since")

// maxSecretVersions bounds those that a hello may name.
const maxSecretVersions = 1000

// Secret returns the secret that a node asks for, or a refusal. The node gets only what is in its want as the server has worked
// that out. Nothing that the node says of itself has a part in it.
func Secret(f *fleet.Fleet, n *fleet.Node, req *pb.SecretVersion) (*fleet.Secret, error) {
	if version := f.Inputs(n).GetSecrets()[req.GetName()]; version == "" || version != req.GetVersion() {
		return nil, errNotYourSecret
	}
	if f.LostSecret(n) != nil {
		return nil, refusal(f.Obstacle(n))
	}
	return f.Secret(n, req.GetName()), nil
}

// secret reads a current mirror, so that a node which has just been deleted or moved gets nothing.
func (c *session) secret(ctx context.Context, req *pb.SecretVersion) ([]byte, error) {
	var secret *fleet.Secret
	err := c.state.Read(ctx, func(f *fleet.Fleet) error {
		n, err := c.owned(f)
		if err == nil {
			secret, err = Secret(f, n, req)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	value, err := c.state.SecretValue(ctx, secret)
	if errors.Is(err, state.ErrSecretChanged) {
		return nil, errNotYourSecret
	}
	return value, err
}

func cleanVersions(versions []*pb.SecretVersion) (out []*pb.SecretVersion) {
	for _, v := range versions[:min(len(versions), maxSecretVersions)] {
		out = append(out, &pb.SecretVersion{Name: cleanName(v.GetName()), Version: cleanName(v.GetVersion())})
	}
	return out
}
