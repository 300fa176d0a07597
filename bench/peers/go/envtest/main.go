// Command envtest runs the benchmark's test of the quickstart operator, and prints each run's milliseconds.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	count := flag.Int("run-tests", 1, "how many times to run the test")
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := run(*count); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(count int) (err error) {
	began := time.Now()
	existing := false
	env := envtest.Environment{CRDs: siteCRDs(), UseExistingCluster: &existing}
	env.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	env.CRDInstallOptions.PollInterval = time.Millisecond
	config, err := env.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, env.Stop()) }()
	for n := range count {
		ctx, stop := context.WithTimeout(context.Background(), time.Minute)
		err := publishes(ctx, config, fmt.Sprint("test-", n))
		took := time.Since(began)
		stop()
		if err != nil {
			return err
		}
		fmt.Println(took.Seconds() * 1000)
		began = time.Now()
	}
	return nil
}

func publishes(ctx context.Context, config *rest.Config, namespace string) error {
	user, err := client.New(config, client.Options{Scheme: newScheme()})
	if err != nil {
		return err
	}
	if err := user.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}); err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:  user.Scheme(),
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
	})
	if err != nil {
		return err
	}
	if err := addSites(manager, namespace); err != nil {
		return err
	}
	// If it fails, so does the wait below.
	go func() { _ = manager.Start(ctx) }()

	site := &Site{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "blog"}, Spec: SiteSpec{Theme: "dark"}}
	createAndAwait := func(object client.Object, ready metav1.ConditionStatus) error {
		if err := user.Create(ctx, object); err != nil {
			return err
		}
		return wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(ctx context.Context) (bool, error) {
			err := user.Get(ctx, client.ObjectKeyFromObject(site), site)
			return meta.IsStatusConditionPresentAndEqual(site.Status.Conditions, "Ready", ready), err
		})
	}
	if err := createAndAwait(site, metav1.ConditionFalse); err != nil {
		return err
	}
	theme := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "dark"},
		Data:       map[string]string{"background": "black"},
	}
	if err := createAndAwait(theme, metav1.ConditionTrue); err != nil {
		return err
	}
	var page corev1.ConfigMap
	if err := user.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "blog-page"}, &page); err != nil {
		return err
	}
	if page.Data["background"] != "black" {
		return errors.New("the page is not the theme")
	}
	return nil
}
