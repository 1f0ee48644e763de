package notify

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/version"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

const (
	postTimeout = 15 * time.Second
	// longestBlock is the most that Slack takes in one.
	longestBlock = 3000
)

var webhooks = &http.Client{
	// A redirect would hand the notification to someone whom no admin has named.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10},
}

type payload struct {
	ID    string    `json:"id"`
	Event string    `json:"event"`
	Pool  string    `json:"pool"`
	Node  string    `json:"node,omitempty"`
	Time  time.Time `json:"time"`
	Text  string    `json:"text"`
	// Blocks has the text once more, for Slack. That would otherwise make a link of a node's name such as web1.example.com.
	Blocks []block `json:"blocks,omitempty"`
}

type block struct {
	Type string    `json:"type"`
	Text blockText `json:"text"`
}

type blockText struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Verbatim bool   `json:"verbatim"`
}

func encode(n *record.Notification) ([]byte, error) {
	p := payload{ID: n.GetId(), Event: n.GetEvent(), Pool: n.GetPool(), Node: n.GetNode(), Time: n.GetTime().AsTime(), Text: n.GetText()}
	if len(p.Text) <= longestBlock {
		p.Blocks = []block{{Type: "section", Text: blockText{Type: "mrkdwn", Text: p.Text, Verbatim: true}}}
	}
	return json.Marshal(p)
}

// post delivers a notification once. Its error has nothing of the URL, and nothing that the receiver wrote.
func post(ctx context.Context, r *record.Receiver, n *record.Notification) error {
	body, err := encode(n)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.GetUrl(), bytes.NewReader(body))
	if err != nil {
		return errBadURL
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, r.GetSigningKey())
	fmt.Fprintf(mac, "%s.%s.%s", n.GetId(), timestamp, body)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "lockstep/"+version.String())
	req.Header.Set("Webhook-Id", n.GetId())
	req.Header.Set("Webhook-Timestamp", timestamp)
	req.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	resp, err := webhooks.Do(req)
	if err != nil {
		return errors.New(whyNoAnswer(err))
	}
	_ = resp.Body.Close() // It is never read.
	answer := strings.TrimSpace(fmt.Sprintf("it answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))
	switch resp.StatusCode / 100 {
	case 2:
		return nil
	case 3:
		return errors.New(answer + ", and redirects are not followed")
	}
	return errors.New(answer)
}

// whyNoAnswer goes by an error's type alone, since Go's words repeat the URL or its host.
func whyNoAnswer(err error) string {
	if _, is := errors.AsType[*net.DNSError](err); is {
		return "its host's name cannot be resolved"
	}
	if _, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return "its certificate has expired, is for another name, or is from a CA that the server's machine does not trust"
	}
	if errno, is := errors.AsType[syscall.Errno](err); is {
		return "it cannot be reached: " + errno.Error()
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Sprintf("it gave no answer in %s", postTimeout)
	}
	return "it closed the connection, or does not speak the URL's protocol"
}
