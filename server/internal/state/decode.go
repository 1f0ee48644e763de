package state

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// decode turns one changed key into an edit of the mirror.
func (r *Replica) decode(ctx context.Context, item store.Item) (func(*fleet.Fleet), error) {
	kind, name, _ := strings.Cut(strings.TrimPrefix(item.Key, mirrored), "/")
	switch mirrored + kind + "/" {
	case headKey + "/":
		if item.Version == 0 {
			return nil, errors.New("it was deleted")
		}
		head, err := r.decodeHead(ctx, item)
		return func(f *fleet.Fleet) { f.SetHead(head) }, err

	case nodePrefix:
		node, err := r.decodeNode(item)
		return func(f *fleet.Fleet) { f.SetNode(name, node) }, err

	case progressPrefix:
		progress, err := unmarshal[record.Progress](r, item)
		return func(f *fleet.Fleet) { f.SetProgress(name, progress) }, err

	case failurePrefix:
		parts := strings.Split(name, "/")
		if len(parts) != 3 {
			return nil, errors.New("not a failure's key")
		}
		hash, patch, _ := strings.Cut(parts[1], "+")
		failure, err := unmarshal[record.Failure](r, item)
		return func(f *fleet.Fleet) {
			f.SetFailure(fleet.Latch{Pool: parts[0], Hash: hash, Patch: patch}, parts[2], failure)
		}, err

	case pagePrefix:
		number, err := strconv.ParseInt(name, 10, 64)
		if err != nil {
			return nil, err
		}
		page, err := unmarshal[record.PackagePage](r, item)
		return func(f *fleet.Fleet) { f.Packages.SetPage(number, page) }, err

	case inventoryPrefix:
		inventory, err := unmarshal[record.Inventory](r, item)
		return func(f *fleet.Fleet) { f.SetInventory(name, inventory) }, err

	case factsPrefix:
		facts, err := unmarshal[record.Facts](r, item)
		return func(f *fleet.Fleet) { f.SetFacts(name, fleet.PackedFacts(facts.GetLines())) }, err

	case provenKey + "/":
		versions, err := unmarshal[record.Versions](r, item)
		return func(f *fleet.Fleet) { f.SetVersions(versions) }, err

	case surveyPrefix:
		survey, err := unmarshal[record.Survey](r, item)
		return func(f *fleet.Fleet) { f.SetSurvey(name, survey) }, err

	case answerPrefix:
		survey, node, _ := strings.Cut(name, "/")
		answer, err := unmarshal[record.Answer](r, item)
		return func(f *fleet.Fleet) { f.SetAnswer(survey, node, answer) }, err

	case questionPrefix:
		id, node, _ := strings.Cut(name, "/")
		question, err := unmarshal[record.Question](r, item)
		if err != nil { // A change of the seal key passes over keys that are about to expire.
			question = nil
		}
		return func(f *fleet.Fleet) { f.SetQuestion(node, id, question) }, nil

	case secretPrefix:
		holder, name := parseSecretPath(name)
		secret, err := unmarshal[record.Secret](r, item)
		return func(f *fleet.Fleet) { f.SetSecret(holder, name, secret) }, err

	case serverPrefix:
		lease, _ := strconv.ParseInt(string(item.Value), 10, 64) // A deleted key has no value.
		return func(f *fleet.Fleet) { f.SetServer(name, lease) }, nil

	case receiverPrefix:
		receiver, err := unmarshal[record.Receiver](r, item)
		return func(f *fleet.Fleet) { f.Notifications.SetReceiver(name, receiver) }, err

	case queuePrefix:
		return r.decodeQueued(name, item)

	case announcedPrefix:
		announced, err := unmarshal[record.Announced](r, item)
		return func(f *fleet.Fleet) { f.Notifications.SetAnnounced(name, announced) }, err

	case userPrefix:
		user, err := unmarshal[record.User](r, item)
		return func(f *fleet.Fleet) { f.SetUser(name, user) }, err

	case keyListKey + "/":
		list, err := unmarshal[record.KeyList](r, item)
		keys := fleet.NewKeys(list)
		return func(f *fleet.Fleet) { f.Keys = keys }, err

	case authoritiesKey + "/":
		if item.Version == 0 { // The store is being emptied. Handshakes go on with the last CAs.
			return func(*fleet.Fleet) {}, nil
		}
		authorities, err := r.decodeAuthorities(item)
		return func(f *fleet.Fleet) { f.Authorities = authorities }, err

	case rotationKey + "/":
		rotation, err := unmarshal[record.Rotation](r, item)
		return func(f *fleet.Fleet) { f.Rotation = rotation }, err

	case historyKey + "/":
		history, err := unmarshal[record.History](r, item)
		return func(f *fleet.Fleet) { f.History = history }, err

	case epochKey + "/":
		epoch, err := unmarshal[record.Epoch](r, item)
		return func(f *fleet.Fleet) { f.SetEpoch(epoch) }, err
	}
	return func(*fleet.Fleet) {}, nil
}

// unmarshal returns nil for a key that was deleted.
func unmarshal[R any, P interface {
	*R
	proto.Message
}](r *Replica, item store.Item) (P, error) {
	if item.Version == 0 {
		return nil, nil
	}
	rec := P(new(R))
	return rec, r.open(item, rec)
}

func (r *Replica) decodeNode(item store.Item) (*record.Node, error) {
	node, err := unmarshal[record.Node](r, item)
	raise(&r.sequence, fleet.LastEvent(node.GetAttempt()).GetSequence())
	return node, err
}

func (r *Replica) decodeHead(ctx context.Context, item store.Item) (*fleet.Head, error) {
	revision, catalog := &record.Revision{}, &record.Catalog{}
	if err := r.open(item, revision); err != nil {
		return nil, err
	}
	if err := r.load(ctx, revision.GetCatalog().GetDigest(), catalog); err != nil {
		return nil, fmt.Errorf("revision %d: %w", revision.GetInfo().GetNumber(), err)
	}
	head, err := fleet.NewHead(revision.GetInfo().GetNumber(), catalog, func(digest string, into proto.Message) error {
		return r.load(ctx, digest, into)
	})
	if err != nil {
		return nil, err
	}
	head.Version = item.Version
	return head, nil
}
