package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type podDefaulter struct{}

func (podDefaulter) Default(_ context.Context, pod *corev1.Pod) error {
	if pod.Labels == nil {
		pod.Labels = map[string]string{}
	}
	pod.Labels["defaulted"] = "true"
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		container.Env = append(container.Env, corev1.EnvVar{Name: "REGION", Value: "eu-west-1"})
	}
	return nil
}

// defaultPods serves the defaulter, and says ready once the server listens.
func defaultPods(manager ctrl.Manager) error {
	var options []admission.DefaulterOption
	if *tuned {
		// This saves the second comparison, by which unknown fields are kept.
		options = append(options, admission.DefaulterRemoveUnknownOrOmitableFields)
	}
	started := manager.GetWebhookServer().StartedChecker()
	go func() {
		for started(nil) != nil {
			time.Sleep(10 * time.Millisecond)
		}
		fmt.Println("ready")
	}()
	return ctrl.NewWebhookManagedBy(manager, &corev1.Pod{}).WithDefaulter(podDefaulter{}, options...).Complete()
}
