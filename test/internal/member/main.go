// Command member is one etcd member for the tests to kill and freeze. It is built from the library that the server embeds,
// so the tests need no etcd installed.
package main

import (
	"flag"
	"log"
	"net/url"

	"go.etcd.io/etcd/server/v3/embed"
)

func main() {
	cfg := embed.NewConfig()
	cfg.LogLevel = "error"
	flag.StringVar(&cfg.Name, "name", "", "the member's name")
	flag.StringVar(&cfg.Dir, "dir", "", "its data directory")
	flag.StringVar(&cfg.InitialCluster, "cluster", "", "NAME=URL of every member")
	clients := flag.String("clients", "", "HOST:PORT to listen on for clients")
	peers := flag.String("peers", "", "HOST:PORT to listen on for peers")
	advertise := flag.String("advertise", "", "HOST:PORT that peers dial")
	flag.Parse()
	urls := func(address string) []url.URL { return []url.URL{{Scheme: "http", Host: address}} }
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = urls(*clients), urls(*clients)
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = urls(*peers), urls(*advertise)
	member, err := embed.StartEtcd(cfg)
	if err == nil {
		err = <-member.Err()
	}
	log.Fatal(err)
}
