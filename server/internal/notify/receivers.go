package notify

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

const longestURL = 4096

var errBadURL = errors.New("the URL must begin with https:// or http://, name a host, and have at most 4096 characters")

// NewReceiver returns a receiver's record, and its signing secret as Standard Webhooks spells that.
func NewReceiver(info *pb.Receiver, address string) (r *record.Receiver, secret string, err error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || len(address) > longestURL {
		return nil, "", errBadURL
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, "", errors.New("the URL's port must be from 1 to 65535")
	}
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	r = &record.Receiver{Info: info, Id: rand.Text(), Url: address, SigningKey: key}
	return r, "whsec_" + base64.StdEncoding.EncodeToString(key), nil
}

// Status describes the receivers, by name.
func Status(f *fleet.Fleet) (all []*pb.Receiver) {
	for _, name := range slices.Sorted(maps.Keys(f.Notifications.Receivers)) {
		r := f.Notifications.Receivers[name]
		info := proto.CloneOf(r.GetInfo())
		if queue := f.Notifications.Queues[r.GetId()]; len(queue) > 0 {
			info.WaitingCount, info.WaitingTime = int32(len(queue)), queue[0].GetTime()
		}
		all = append(all, info)
	}
	return all
}

// Test posts a notification that is in no queue, and returns its id.
func Test(ctx context.Context, r *record.Receiver, actor string) (id string, err error) {
	said := "This is a test of the receiver " + code(r.GetInfo().GetName()) + " by " + quote(actor) + ". There is nothing to do."
	n := newNotification("test", said, time.Now())
	return n.GetId(), post(ctx, r, n)
}
