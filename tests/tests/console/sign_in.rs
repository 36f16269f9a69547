//! People who sign in through their provider.

use mcplane_tests::secret;
use serde_json::json;

use crate::browser::Browser;
use crate::provider::Company;

async fn log_in(browser: &mut Browser, company: &Company, user: &str) {
    browser.click(&format!("Continue with {}", company.issuer.trim_start_matches("http://"))).await;
    browser.fill("User", user).await;
    browser.click("Log in").await;
}

#[tokio::test]
async fn a_person_signs_in_at_the_provider_and_approves_for_their_own_agent() {
    let mut browser = Browser::start();
    let login = json!({"clientId": "console", "clientSecret": {"name": "console", "key": "secret"}});
    let company = Company::start(json!({"subjectClaim": "email", "login": login})).await;
    let agent = company.bearer(json!({"email": "ann@example.com", "email_verified": true})).await;
    let refusal = agent.call("wiki", "read", json!({})).await.refused(403, "permission_request");
    let mut stored = secret("console", json!({"secret": "a secret: +&% of the console"}));
    company.instance.admin.apply(&[stored.clone()]).await.ok();

    browser.open(refusal["approval"]["url"].as_str().unwrap()).await;
    browser.inspect("login-provider").await;
    log_in(&mut browser, &company, "").await;
    browser.see("The provider did not sign you in (access_denied).").await;
    log_in(&mut browser, &company, "ann dev").await;
    browser.see("with the key secret and this issuer in its annotation").await;
    assert_eq!(company.requests("/token").await, 0, "a Secret that does not name the issuer is not sent to it");

    stored["metadata"]["annotations"] = json!({"mcplane.dev/issuer": company.issuer});
    company.instance.admin.apply(&[stored]).await.ok();
    // The provider still knows her.
    browser.click(&format!("Continue with {}", company.issuer.trim_start_matches("http://"))).await;
    browser.click("Allow").await;
    browser.see("Allowed by ann@example.com").await;
    agent.call("wiki", "read", json!({})).await.ok();

    browser.open(&format!("{}/login/callback?code=planted&state=planted", company.instance.url)).await;
    browser.see("was begun in another browser").await;
    company.trust(json!({})).await;
    browser.open(&company.instance.url).await;
    browser.see("The identity provider has been changed or removed.").await;
}
